<!-- For WinSW 2. It lies in C:\defectflow, beside WinSW's program under the name defectflow-watch.exe. -->
<service>
  <id>DefectflowWatch</id>
  <name>Defectflow watch</name>
  <description>Verdicts for the images in a folder.</description>
  <executable>%BASE%\venv\Scripts\python.exe</executable>
  <arguments>-m defectflow watch model inbox --record record</arguments>
  <workingdirectory>%BASE%\line</workingdirectory>
  <env name="PYTHONUTF8" value="1"/>
  <serviceaccount>
    <domain>NT AUTHORITY</domain>
    <user>NetworkService</user>
  </serviceaccount>
  <onfailure action="restart" delay="2 sec"/>
  <!-- Ctrl-C, and then time to finish the parts under way and to write the record. -->
  <stopparentprocessfirst>true</stopparentprocessfirst>
  <stoptimeout>45 sec</stoptimeout>
  <logpath>%BASE%\line\logs</logpath>
  <log mode="roll-by-size"/>
</service>
