"""Reaching MLflow: the server in `MLFLOW_TRACKING_URI`, or else a SQLite file inside the project."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import sqlalchemy
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from requests import RequestException

from defectflow.errors import OutageError, ServiceError
from defectflow.files import staged
from defectflow.project import Project

_PATH_COLUMNS = {
    "experiments": ["artifact_location"],
    "logged_models": ["artifact_location"],
    "runs": ["artifact_uri"],
    "model_versions": ["source", "storage_location"],
}


def is_embedded() -> bool:
    """Tell whether MLflow's records are in the project's own database, and not on a server."""
    return not os.environ.get("MLFLOW_TRACKING_URI")


def tracking_uri(project: Project) -> str:
    """Return MLflow's address. The embedded store is made on first use, and follows a project that has moved."""
    if not is_embedded():
        return os.environ["MLFLOW_TRACKING_URI"]
    database = project.state / "mlflow.db"
    with project.lock("mlflow", seconds=120):
        if not database.exists():
            with staged(database) as draft:  # a kill while the tables are made would ruin the file
                _create_database(draft, artifact_root(project))
        _take_back_stray(database, artifact_root(project))
        _follow_move(database, artifact_root(project))
    return _sqlite_url(database)


def artifact_root(project: Project) -> str:
    """Return the address of the folder in which the embedded store keeps files."""
    return (project.state / "artifacts").as_uri()


def connect(project: Project) -> MlflowClient:
    """Return a client of the project's MLflow, which gives up on a failing server within a minute."""
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")  # its defaults keep trying for many minutes
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "15")  # two tries and start-up fit a minute
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    uri = tracking_uri(project)
    return MlflowClient(uri, os.environ.get("MLFLOW_REGISTRY_URI") or uri)


@contextmanager
def explaining_failures() -> Iterator[None]:
    """Turn MLflow's errors in the block into a `ServiceError`, or an `OutageError` if they may pass."""
    try:
        yield
    except MlflowException as error:
        passing = not is_embedded() and error.get_http_status_code() >= 500  # type: ignore[no-untyped-call]
        raise (OutageError if passing else ServiceError)(f"MLflow failed: {error.message:.600}") from error
    except RequestException as error:  # from its artifact store
        raise OutageError(f"MLflow failed to store or fetch a file: {error!s:.600}") from error


def _create_database(path: Path, root: str) -> None:
    """Have MLflow make its tables. Flushing each of its hundreds of migrations would take seconds on a slow disk."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    def flush_nothing(link: object, _record: object) -> None:
        if isinstance(link, sqlite3.Connection):  # the listener hears every engine in the process
            _, _, file = link.execute("PRAGMA database_list").fetchone()
            if Path(file).name == path.name:
                link.execute("PRAGMA synchronous = OFF")

    sqlalchemy.event.listen(sqlalchemy.Engine, "connect", flush_nothing)
    try:
        SqlAlchemyStore(_sqlite_url(path), root).engine.dispose()  # type: ignore[no-untyped-call]
    finally:
        sqlalchemy.event.remove(sqlalchemy.Engine, "connect", flush_nothing)


def _sqlite_url(database: Path) -> str:
    return sqlalchemy.URL.create("sqlite", database=str(database)).render_as_string()


def _take_back_stray(database: Path, root: str) -> None:
    """Version 0.1.0 did not quote the path, so a project with `%` or `?` in it had its records in another file."""
    stray = Path(sqlalchemy.make_url(f"sqlite:///{database}").database or "")
    if stray == database or not stray.is_file():
        return
    query = "SELECT 1 FROM experiments WHERE artifact_location LIKE '%/.defectflow/artifacts'"
    with closing(sqlite3.connect(database, timeout=60)) as own:
        if own.execute(query).fetchone():
            return
        with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(f"{stray.as_uri()}?mode=ro", uri=True)) as other:
            if other.execute(f"{query} AND artifact_location = ?", [root]).fetchone():
                other.backup(own)


def _follow_move(database: Path, root: str) -> None:
    """MLflow stores absolute paths, and would go on reading and writing the project's old place."""
    with closing(sqlite3.connect(database, timeout=60)) as link, link:
        roots = link.execute(
            "SELECT DISTINCT artifact_location FROM experiments WHERE artifact_location LIKE '%/.defectflow/artifacts'"
        )
        for (old,) in roots.fetchall():
            for table, columns in _PATH_COLUMNS.items():
                for column in columns if old != root else ():
                    link.execute(
                        f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                        f"WHERE substr({column}, 1, length(:old)) = :old",
                        {"old": old, "new": root},
                    )
