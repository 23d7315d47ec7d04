// A client for `defectflow serve`. Copy this file into your program: it needs no package beyond .NET itself.

using System;
using System.IO;
using System.Net.Http;
using System.Net.Http.Headers;
using System.Runtime.Serialization;
using System.Runtime.Serialization.Json;
using System.Threading.Tasks;

namespace Defectflow
{
    /// <summary>One thing that the model found.</summary>
    [DataContract]
    public sealed class Detection
    {
        [DataMember(Name = "class")] public string Class { get; set; }
        [DataMember(Name = "score")] public double Score { get; set; }

        /// <summary>x0, y0, x1, y1, in pixels of the upright image.</summary>
        [DataMember(Name = "box")] public double[] Box { get; set; }

        /// <summary>Whether it makes the part NG.</summary>
        [DataMember(Name = "counted")] public bool Counted { get; set; }
    }

    /// <summary>The verdict on one image.</summary>
    [DataContract]
    public sealed class Inspection
    {
        /// <summary>OK, NG, REVIEW or ERROR.</summary>
        [DataMember(Name = "verdict", IsRequired = true)] public string Verdict { get; set; }

        [DataMember(Name = "detections")] public Detection[] Detections { get; set; }

        /// <summary>The required classes that were not seen, or null.</summary>
        [DataMember(Name = "missing")] public string[] Missing { get; set; }

        /// <summary>The cause, with the verdict ERROR.</summary>
        [DataMember(Name = "error")] public string Error { get; set; }

        [DataMember(Name = "version")] public int? ModelVersion { get; set; }

        /// <summary>Ask this, and never "not NG": after an ERROR or a REVIEW, nobody has judged the part.</summary>
        public bool Passed => Verdict == "OK";
    }

    /// <summary>Keep one for the life of the program, so that its connection is reused. Threads may share it.</summary>
    public sealed class DefectflowClient : IDisposable
    {
        private readonly HttpClient http;

        /// <param name="address">Such as http://127.0.0.1:8000. On Windows, "localhost" is slower to connect to.</param>
        /// <param name="token">The server's DEFECTFLOW_TOKEN, or null.</param>
        /// <param name="timeout">How long the line can wait for a verdict.</param>
        public DefectflowClient(string address, string token, TimeSpan timeout)
        {
            http = new HttpClient(new HttpClientHandler { UseProxy = false });
            http.BaseAddress = new Uri(address.TrimEnd('/') + "/");
            http.Timeout = timeout;
            http.DefaultRequestHeaders.ExpectContinue = false;
            if (!string.IsNullOrEmpty(token))
                http.DefaultRequestHeaders.Authorization = new AuthenticationHeaderValue("Bearer", token);
        }

        /// <summary>Judge an image file's bytes. A server that is down, slow or refuses gives the verdict ERROR.</summary>
        public async Task<Inspection> InspectAsync(byte[] image, string file = null, string partId = null, string station = null)
        {
            string request = $"predict?file={Escaped(file)}&part_id={Escaped(partId)}&station={Escaped(station)}";
            try
            {
                using (var body = new ByteArrayContent(image ?? new byte[0]))
                using (var response = await http.PostAsync(request, body).ConfigureAwait(false))
                {
                    int status = (int)response.StatusCode;
                    if (status != 200 && status != 422) // 422 comes with the verdict ERROR
                        return Failure($"the server answered {status}: {await response.Content.ReadAsStringAsync().ConfigureAwait(false)}");
                    var json = await response.Content.ReadAsStreamAsync().ConfigureAwait(false);
                    return (Inspection)new DataContractJsonSerializer(typeof(Inspection)).ReadObject(json);
                }
            }
            catch (OperationCanceledException)
            {
                return Failure($"no answer within {http.Timeout.TotalSeconds} s");
            }
            catch (Exception error) when (error is HttpRequestException || error is IOException || error is SerializationException)
            {
                return Failure($"no answer: {error.GetBaseException().Message}");
            }
        }

        public void Dispose() => http.Dispose();

        private static string Escaped(string text) => Uri.EscapeDataString(text ?? "");

        private static Inspection Failure(string cause) =>
            new Inspection { Verdict = "ERROR", Detections = new Detection[0], Error = cause };
    }
}
