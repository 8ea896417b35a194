# The server forks for each client and parallel worker, and wakes its processes with SIGURG.
export PATH=$2/postgresql/bin:$PATH PGDATA=$PWD/data PGHOST=127.0.0.1 PGUSER=test PGDATABASE=postgres
sql() { psql --no-psqlrc --command "$1"; }

initdb --no-sync --auth trust --username test >initdb.log
cat >>data/postgresql.conf <<SETTINGS
listen_addresses = '127.0.0.1'
unix_socket_directories = ''
fsync = off
debug_parallel_query = on
SETTINGS
pg_ctl --silent --log server.log start
pgbench --initialize --quiet 2>pgbench.log
pgbench --client 4 --jobs 2 --transactions 300 | grep -E 'processed|failed'
sql 'SELECT count(*), sum(delta) = (SELECT sum(abalance) FROM pgbench_accounts) FROM pgbench_history'
sql 'SELECT count(DISTINCT md5(aid::text)) FROM pgbench_accounts'
sql 'SET statement_timeout = 200; SELECT pg_sleep(60)' || echo "cancelled: $?"

pg_ctl --silent --mode immediate --log server.log restart
sql 'SELECT count(*) FROM pgbench_history'
pg_ctl --silent stop
grep -E -o '(ERROR|WARNING|PANIC|gprof):.*' server.log
pg_controldata | grep 'cluster state'
