from defectflow.cli.main import main

main()
