// Send photos to `defectflow serve`, and pass a part only if its verdict is OK.
//
//     dotnet run -- http://127.0.0.1:8000 STATION SN001.jpg SN002.jpg
//
// A part's id is its file's name without the suffix. The token, if the server has one, is in DEFECTFLOW_TOKEN.
// It exits with 0 if every part passed, and with 1 if not.

using System;
using System.IO;
using System.Linq;
using System.Text;
using Defectflow;

internal static class Program
{
    private static int Main(string[] arguments)
    {
        if (arguments.Length < 3)
        {
            Console.Error.WriteLine("Usage: inspect ADDRESS STATION PHOTO...");
            return 2;
        }
        Console.OutputEncoding = new UTF8Encoding(false);
        string token = Environment.GetEnvironmentVariable("DEFECTFLOW_TOKEN");
        bool allPassed = true;
        using (var client = new DefectflowClient(arguments[0], token, TimeSpan.FromSeconds(5)))
        {
            foreach (string photo in arguments.Skip(2))
            {
                string partId = Path.GetFileNameWithoutExtension(photo);
                Inspection inspection = client
                    .InspectAsync(File.ReadAllBytes(photo), Path.GetFileName(photo), partId, station: arguments[1])
                    .GetAwaiter().GetResult();
                SortPart(partId, inspection);
                allPassed &= inspection.Passed;
            }
        }
        return allPassed ? 0 : 1;
    }

    /// <summary>Tell the line what to do with a part. Put the call to your PLC here.</summary>
    private static void SortPart(string partId, Inspection inspection)
    {
        var defects = inspection.Detections
            .Where(each => each.Counted)
            .Select(each => FormattableString.Invariant($"{each.Class} {each.Score:0.00} at {each.Box[0]:0},{each.Box[1]:0}"));
        var missing = (inspection.Missing ?? new string[0]).Select(name => $"no {name} is seen");
        string reason = inspection.Error ?? string.Join("; ", missing.Concat(defects));
        Console.WriteLine($"{partId}\t{(inspection.Passed ? "pass" : "eject")}\t{inspection.Verdict}\t{reason}");
    }
}
