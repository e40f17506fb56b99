name: database
summary: Activity by database, from pg_stat_database. The row for shared catalogs has no name.
query: |
  SELECT *, CASE WHEN current_setting('track_io_timing')::bool THEN 0.001::float8 END AS timed
  FROM pg_stat_database
  WHERE datid = 0 OR datid IN (SELECT oid FROM pg_database WHERE datallowconn)
max_rows: 10000
epoch: concat(datid, stats_reset)
labels: {datname: datname}
metrics:
  pg_stat_database_numbackends:
    help: Backends connected.
    value: numbackends
  pg_stat_database_xact_commit_total:
    help: Transactions committed, pgstrobe's own included.
    value: xact_commit
  pg_stat_database_xact_rollback_total:
    help: Transactions rolled back.
    value: xact_rollback
  pg_stat_database_blks_read_total:
    help: Blocks read from outside shared buffers, perhaps from the OS cache.
    value: blks_read
  pg_stat_database_blks_hit_total:
    help: Blocks found in shared buffers.
    value: blks_hit
  pg_stat_database_tup_returned_total:
    help: Rows read by sequential scans, and index entries read by index scans.
    value: tup_returned
  pg_stat_database_tup_fetched_total:
    help: Live rows fetched by index scans.
    value: tup_fetched
  pg_stat_database_tup_inserted_total:
    help: Rows inserted.
    value: tup_inserted
  pg_stat_database_tup_updated_total:
    help: Rows updated.
    value: tup_updated
  pg_stat_database_tup_deleted_total:
    help: Rows deleted.
    value: tup_deleted
  pg_stat_database_conflicts_total:
    help: Queries cancelled by recovery conflicts.
    value: conflicts
  pg_stat_database_temp_files_total:
    help: Temporary files written, counted as each is removed.
    value: temp_files
  pg_stat_database_temp_bytes_total:
    help: Bytes written to temporary files, counted as each is removed.
    value: temp_bytes
  pg_stat_database_deadlocks_total:
    help: Deadlocks detected.
    value: deadlocks
  pg_stat_database_checksum_failures_total:
    help: Pages that failed their checksum. Absent when checksums are off.
    value: checksum_failures
  pg_stat_database_checksum_last_failure_time_seconds:
    help: When a checksum last failed, in Unix time.
    value: date_part('epoch', checksum_last_failure)
  pg_stat_database_blk_read_time_seconds_total:
    help: Time spent reading blocks. Needs track_io_timing.
    value: blk_read_time * timed
  pg_stat_database_blk_write_time_seconds_total:
    help: Time spent writing blocks. Needs track_io_timing.
    value: blk_write_time * timed
  pg_stat_database_session_time_seconds_total:
    help: Time that sessions were connected, counted as each changes state.
    value: session_time / 1000
  pg_stat_database_active_time_seconds_total:
    help: Time spent running statements, counted as each ends.
    value: active_time / 1000
  pg_stat_database_idle_in_transaction_time_seconds_total:
    help: Time spent idle inside transactions, counted as each spell ends.
    value: idle_in_transaction_time / 1000
  pg_stat_database_sessions_total:
    help: Logins.
    value: sessions
  pg_stat_database_sessions_abandoned_total:
    help: Sessions whose client went away without a goodbye.
    value: sessions_abandoned
  pg_stat_database_sessions_fatal_total:
    help: Sessions ended by a fatal error.
    value: sessions_fatal
  pg_stat_database_sessions_killed_total:
    help: Sessions ended by an operator.
    value: sessions_killed
  pg_stat_database_parallel_workers_to_launch_total:
    help: Parallel workers that queries planned.
    value: {18: parallel_workers_to_launch}
  pg_stat_database_parallel_workers_launched_total:
    help: Parallel workers that queries got.
    value: {18: parallel_workers_launched}
  pg_stat_database_stats_reset_time_seconds:
    help: When these counters were last reset, in Unix time.
    value: date_part('epoch', stats_reset)
---
name: conflicts
summary: Queries that a standby cancelled so that replay could go on.
role: standby
query: SELECT * FROM pg_stat_database_conflicts
max_rows: 10000
epoch: concat(datid, pg_stat_get_db_stat_reset_time(datid))
labels: {datname: datname}
metrics:
  pg_stat_database_conflicts_confl_tablespace_total:
    help: Queries cancelled for a dropped tablespace.
    value: confl_tablespace
  pg_stat_database_conflicts_confl_lock_total:
    help: Queries cancelled for a lock.
    value: confl_lock
  pg_stat_database_conflicts_confl_snapshot_total:
    help: Queries cancelled for an old snapshot.
    value: confl_snapshot
  pg_stat_database_conflicts_confl_bufferpin_total:
    help: Queries cancelled for a pinned buffer.
    value: confl_bufferpin
  pg_stat_database_conflicts_confl_deadlock_total:
    help: Queries cancelled for a deadlock.
    value: confl_deadlock
  pg_stat_database_conflicts_confl_active_logicalslot_total:
    help: Uses of logical slots cancelled.
    value: {16: confl_active_logicalslot}
---
name: wraparound
summary: How far each database is from transaction ID and multixact wraparound.
# The server ignores the age of a database whose DROP was interrupted, and cannot vacuum it.
query: SELECT * FROM pg_database WHERE datconnlimit <> -2
max_rows: 10000
labels: {datname: datname}
metrics:
  pg_database_xid_age:
    help: Transactions since the oldest unfrozen one. Writes stop near 2.1 billion.
    value: age(datfrozenxid)
  pg_database_multixact_age:
    help: Multixacts since the oldest one that may still be in the database's rows.
    value: mxid_age(datminmxid)
  pg_database_connection_limit:
    help: The database's own connection limit, or -1 for none.
    value: datconnlimit
---
name: database_sizes
summary: The size of each database. It reads every file's size, so it runs less often.
tier: slow
every: 5
query: |
  SELECT oid, datname FROM pg_database
  WHERE pg_has_role('pg_read_all_stats', 'USAGE') OR has_database_privilege(oid, 'CONNECT')
max_rows: 10000
labels: {datname: datname}
metrics:
  pg_database_size_bytes:
    help: Disk space that the database uses.
    value: pg_database_size(oid)
