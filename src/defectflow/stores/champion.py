"""Which version is champion, for a command that has no time to import MLflow."""

import sqlite3
from contextlib import closing

from defectflow.errors import ServiceError
from defectflow.project import Project, servers

CHAMPION = "champion"
CHALLENGER = "challenger"


def current_champion(project: Project) -> int | None:
    """Read the alias from the project's own database, or else ask the server."""
    if any(servers()):
        from defectflow.stores.connection import explaining_failures
        from defectflow.stores.registry import Registry

        with explaining_failures():
            return Registry(project).champion()
    database = project.state / "mlflow.db"
    if not database.exists():
        return None
    query = "SELECT version FROM registered_model_aliases WHERE name = ? AND alias = ?"
    try:
        with closing(sqlite3.connect(database, timeout=60)) as link:
            row = link.execute(query, (project.params.model.name, CHAMPION)).fetchone()
    except sqlite3.Error as error:
        raise ServiceError(f"{database} cannot be read: {error}") from error
    return int(row[0]) if row else None
