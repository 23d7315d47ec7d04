#!/bin/sh
# MLflow's server with authentication. It reads the address of its users' database from a file only.
# Every account is a member: a promotion deletes an alias, and may delete a lock that another account left.
set -eu
umask 077
MLFLOW_AUTH_CONFIG_PATH=$(mktemp)
export MLFLOW_AUTH_CONFIG_PATH
cat >"$MLFLOW_AUTH_CONFIG_PATH" <<END
[mlflow]
database_uri = $MLFLOW_BACKEND_STORE_URI
default_permission = MANAGE
admin_username = admin
auth_cache_ttl_seconds = 60
END
exec mlflow server --app-name basic-auth "$@"
