from tests.cli.conftest import page as page
