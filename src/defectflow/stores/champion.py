"""Which version is champion, and which exist, for a command that has no time to import MLflow."""

import sqlite3
from contextlib import closing
from typing import NamedTuple

from defectflow.errors import ServiceError
from defectflow.project import Project, servers

CHAMPION = "champion"
CHALLENGER = "challenger"
_ALIAS = "SELECT version FROM registered_model_aliases WHERE name = ? AND alias = ?"
_VERSIONS = "SELECT version FROM model_versions WHERE name = ? AND current_stage IS NOT 'Deleted_Internal'"


class RegistrySummary(NamedTuple):
    """The numbers of a model's champion, and of all its versions."""

    champion: int | None
    versions: set[int]


def registry_summary(project: Project) -> RegistrySummary:
    """Read the version numbers from the project's own database, or else ask the server."""
    if any(servers()):
        from defectflow.stores.connection import explaining_failures
        from defectflow.stores.registry import Registry

        with explaining_failures():
            registry = Registry(project)
            return RegistrySummary(registry.champion(), {version.version for version in registry.versions()})
    database = project.state / "mlflow.db"
    if not database.exists():
        return RegistrySummary(None, set())
    name = project.params.model.name
    try:
        with closing(sqlite3.connect(database, timeout=60)) as link:
            champion = link.execute(_ALIAS, (name, CHAMPION)).fetchone()
            versions = {int(version) for (version,) in link.execute(_VERSIONS, (name,))}
    except sqlite3.Error as error:
        raise ServiceError(f"{database} cannot be read: {error}") from error
    return RegistrySummary(int(champion[0]) if champion else None, versions)
