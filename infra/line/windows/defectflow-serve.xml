<!-- For WinSW 2. It lies in C:\defectflow, beside WinSW's program under the name defectflow-serve.exe. -->
<service>
  <id>DefectflowServe</id>
  <name>Defectflow serve</name>
  <description>Verdicts over HTTP, and the operator's page.</description>
  <executable>%BASE%\venv\Scripts\python.exe</executable>
  <arguments>-m defectflow serve model --record record</arguments>
  <workingdirectory>%BASE%\line</workingdirectory>
  <env name="PYTHONUTF8" value="1"/>
  <!-- With a host other than 127.0.0.1: <env name="DEFECTFLOW_TOKEN" value="a secret of 16 characters or more"/> -->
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
