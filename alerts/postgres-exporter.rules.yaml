# postgres_exporter's metric names, made from pgstrobe's. See docs/migration.md.
# Generated from the catalog by `make generate`.
# Each rule keeps to pgstrobe's targets, and gives way to custom SQL that serves the same name.
groups:
  - name: pgstrobe-postgres-exporter
    rules:
      - record: pg_database_wraparound_age_datfrozenxid_seconds
        expr: |-
          (pg_database_xid_age)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_database_wraparound_age_datfrozenxid_seconds"}
      - record: pg_database_wraparound_age_datminmxid_seconds
        expr: |-
          (pg_database_multixact_age)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_database_wraparound_age_datminmxid_seconds"}
      - record: pg_exporter_last_scrape_duration_seconds
        expr: |-
          (sum without (collector) (pgstrobe_collector_duration_seconds))
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_exporter_last_scrape_duration_seconds"}
      - record: pg_exporter_last_scrape_error
        expr: |-
          (1 - (min without (collector) (pgstrobe_collector_success) or pg_up))
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_exporter_last_scrape_error"}
      - record: pg_locks_count
        expr: |-
          (pg_locks{datname!=""})
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_locks_count"}
      - record: pg_long_running_transactions_oldest_timestamp_seconds
        expr: |-
          (pg_oldest_transaction_seconds)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_long_running_transactions_oldest_timestamp_seconds"}
      - record: pg_replication_lag
        expr: |-
          (pg_replication_lag_seconds or pg_replication_is_replica == 0)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_replication_lag"}
      - record: pg_replication_slot_safe_wal_size_bytes
        expr: |-
          (min without (database) (pg_replication_slots_safe_wal_size_bytes))
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_replication_slot_safe_wal_size_bytes"}
      - record: pg_replication_slot_slot_is_active
        expr: |-
          (max without (database) (pg_replication_slots_active))
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_replication_slot_slot_is_active"}
      - record: pg_replication_slots_pg_wal_lsn_diff
        expr: |-
          (pg_replication_slots_retained_bytes)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_replication_slots_pg_wal_lsn_diff"}
      - record: pg_scrape_collector_duration_seconds
        expr: |-
          (pgstrobe_collector_duration_seconds)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_scrape_collector_duration_seconds"}
      - record: pg_scrape_collector_success
        expr: |-
          (pgstrobe_collector_success)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_scrape_collector_success"}
      - record: pg_stat_activity_count
        expr: |-
          (pg_sessions or label_replace(label_replace(label_replace(pg_connections_used - (sum without (datname, state) (pg_sessions) or 0 * pg_connections_used), "application_name", "pgstrobe", "", ""), "datname", "postgres", "", ""), "state", "idle", "", "") or label_replace(0 * pg_stat_database_numbackends{datname!=""} and on (job, instance) pg_connections_used, "state", "idle", "", ""))
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_activity_count"}
      - record: pg_stat_activity_max_tx_duration
        expr: |-
          (max without (pid) (label_replace(pg_oldest_transaction_session_seconds and pg_oldest_query_session_seconds or pg_oldest_query_session_seconds, "state", "active", "", "") or label_replace(pg_oldest_transaction_session_seconds and pg_oldest_idle_in_transaction_session_seconds or pg_oldest_idle_in_transaction_session_seconds, "state", "idle in transaction", "", "") or pg_oldest_transaction_session_seconds unless pg_oldest_query_session_seconds unless pg_oldest_idle_in_transaction_session_seconds) or on (job, instance) pg_oldest_transaction_seconds)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_activity_max_tx_duration"}
      - record: pg_stat_archiver_archived_count
        expr: |-
          (pg_stat_archiver_archived_count_total)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_archiver_archived_count"}
      - record: pg_stat_archiver_failed_count
        expr: |-
          (pg_stat_archiver_failed_count_total)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_archiver_failed_count"}
      - record: pg_stat_archiver_last_archive_age
        expr: |-
          (timestamp(pg_stat_archiver_last_archived_time_seconds) - pg_stat_archiver_last_archived_time_seconds)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_archiver_last_archive_age"}
      - record: pg_stat_bgwriter_buffers_backend_fsync_total
        expr: |-
          (sum without (backend_type, object, context) (pg_stat_io_fsyncs_total{object="relation", backend_type!~"checkpointer|background writer"}) and on (job, instance) pg_server_version_num >= 170000)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_bgwriter_buffers_backend_fsync_total"}
      - record: pg_stat_bgwriter_buffers_backend_total
        expr: |-
          (sum without (backend_type, object, context) (pg_stat_io_writes_total{object="relation", backend_type!~"checkpointer|background writer"}) + sum without (backend_type, object, context) (pg_stat_io_extends_total{object="relation", backend_type!~"checkpointer|background writer"}) and on (job, instance) pg_server_version_num >= 170000)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_bgwriter_buffers_backend_total"}
      - record: pg_stat_bgwriter_buffers_checkpoint_total
        expr: |-
          (pg_stat_checkpointer_buffers_written_total)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_bgwriter_buffers_checkpoint_total"}
      - record: pg_stat_bgwriter_checkpoint_sync_time_total
        expr: |-
          (pg_stat_checkpointer_sync_time_seconds_total * 1000)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_bgwriter_checkpoint_sync_time_total"}
      - record: pg_stat_bgwriter_checkpoint_write_time_total
        expr: |-
          (pg_stat_checkpointer_write_time_seconds_total * 1000)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_bgwriter_checkpoint_write_time_total"}
      - record: pg_stat_bgwriter_checkpoints_req_total
        expr: |-
          (pg_stat_checkpointer_num_requested_total)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_bgwriter_checkpoints_req_total"}
      - record: pg_stat_bgwriter_checkpoints_timed_total
        expr: |-
          (pg_stat_checkpointer_num_timed_total)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_bgwriter_checkpoints_timed_total"}
      - record: pg_stat_checkpointer_sync_time_total
        expr: |-
          (pg_stat_checkpointer_sync_time_seconds_total * 1000)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_checkpointer_sync_time_total"}
      - record: pg_stat_checkpointer_write_time_total
        expr: |-
          (pg_stat_checkpointer_write_time_seconds_total * 1000)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_checkpointer_write_time_total"}
      - record: pg_stat_database_blk_read_time
        expr: |-
          (pg_stat_database_blk_read_time_seconds_total{datname!=""} * 1000)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_database_blk_read_time"}
      - record: pg_stat_database_blk_write_time
        expr: |-
          (pg_stat_database_blk_write_time_seconds_total{datname!=""} * 1000)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_database_blk_write_time"}
      - record: pg_stat_database_blks_hit
        expr: |-
          (pg_stat_database_blks_hit_total{datname!=""})
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_database_blks_hit"}
      - record: pg_stat_database_blks_read
        expr: |-
          (pg_stat_database_blks_read_total{datname!=""})
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_database_blks_read"}
      - record: pg_stat_database_checksum_failures
        expr: |-
          (pg_stat_database_checksum_failures_total{datname!=""})
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_database_checksum_failures"}
      - record: pg_stat_database_conflicts
        expr: |-
          (pg_stat_database_conflicts_total{datname!=""})
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_database_conflicts"}
      - record: pg_stat_database_conflicts_confl_active_logicalslot
        expr: |-
          (pg_stat_database_conflicts_confl_active_logicalslot_total{datname!=""})
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_database_conflicts_confl_active_logicalslot"}
      - record: pg_stat_database_conflicts_confl_bufferpin
        expr: |-
          (pg_stat_database_conflicts_confl_bufferpin_total{datname!=""})
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_database_conflicts_confl_bufferpin"}
      - record: pg_stat_database_conflicts_confl_deadlock
        expr: |-
          (pg_stat_database_conflicts_confl_deadlock_total{datname!=""})
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_database_conflicts_confl_deadlock"}
      - record: pg_stat_database_conflicts_confl_lock
        expr: |-
          (pg_stat_database_conflicts_confl_lock_total{datname!=""})
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_database_conflicts_confl_lock"}
      - record: pg_stat_database_conflicts_confl_snapshot
        expr: |-
          (pg_stat_database_conflicts_confl_snapshot_total{datname!=""})
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_database_conflicts_confl_snapshot"}
      - record: pg_stat_database_conflicts_confl_tablespace
        expr: |-
          (pg_stat_database_conflicts_confl_tablespace_total{datname!=""})
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_database_conflicts_confl_tablespace"}
      - record: pg_stat_database_deadlocks
        expr: |-
          (pg_stat_database_deadlocks_total{datname!=""})
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_database_deadlocks"}
      - record: pg_stat_database_parallel_workers_launched
        expr: |-
          (pg_stat_database_parallel_workers_launched_total{datname!=""})
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_database_parallel_workers_launched"}
      - record: pg_stat_database_parallel_workers_to_launch
        expr: |-
          (pg_stat_database_parallel_workers_to_launch_total{datname!=""})
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_database_parallel_workers_to_launch"}
      - record: pg_stat_database_sessions
        expr: |-
          (pg_stat_database_sessions_total{datname!=""})
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_database_sessions"}
      - record: pg_stat_database_sessions_abandoned
        expr: |-
          (pg_stat_database_sessions_abandoned_total{datname!=""})
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_database_sessions_abandoned"}
      - record: pg_stat_database_sessions_fatal
        expr: |-
          (pg_stat_database_sessions_fatal_total{datname!=""})
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_database_sessions_fatal"}
      - record: pg_stat_database_sessions_killed
        expr: |-
          (pg_stat_database_sessions_killed_total{datname!=""})
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_database_sessions_killed"}
      - record: pg_stat_database_stats_reset
        expr: |-
          (floor(pg_stat_database_stats_reset_time_seconds{datname!=""}))
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_database_stats_reset"}
      - record: pg_stat_database_temp_bytes
        expr: |-
          (pg_stat_database_temp_bytes_total{datname!=""})
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_database_temp_bytes"}
      - record: pg_stat_database_temp_files
        expr: |-
          (pg_stat_database_temp_files_total{datname!=""})
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_database_temp_files"}
      - record: pg_stat_database_tup_deleted
        expr: |-
          (pg_stat_database_tup_deleted_total{datname!=""})
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_database_tup_deleted"}
      - record: pg_stat_database_tup_fetched
        expr: |-
          (pg_stat_database_tup_fetched_total{datname!=""})
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_database_tup_fetched"}
      - record: pg_stat_database_tup_inserted
        expr: |-
          (pg_stat_database_tup_inserted_total{datname!=""})
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_database_tup_inserted"}
      - record: pg_stat_database_tup_returned
        expr: |-
          (pg_stat_database_tup_returned_total{datname!=""})
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_database_tup_returned"}
      - record: pg_stat_database_tup_updated
        expr: |-
          (pg_stat_database_tup_updated_total{datname!=""})
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_database_tup_updated"}
      - record: pg_stat_database_xact_commit
        expr: |-
          (pg_stat_database_xact_commit_total{datname!=""})
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_database_xact_commit"}
      - record: pg_stat_database_xact_rollback
        expr: |-
          (pg_stat_database_xact_rollback_total{datname!=""})
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_database_xact_rollback"}
      - record: pg_stat_replication_pg_wal_lsn_diff
        expr: |-
          (max without (stage) (pg_stat_replication_lag_bytes{stage="replay"}))
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_replication_pg_wal_lsn_diff"}
      - record: pg_stat_statements_seconds_total
        expr: |-
          (pg_stat_statements_exec_time_seconds_total)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_statements_seconds_total"}
      - record: pg_stat_user_tables_analyze_count
        expr: |-
          (pg_stat_user_tables_analyze_count_total)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_user_tables_analyze_count"}
      - record: pg_stat_user_tables_autoanalyze_count
        expr: |-
          (pg_stat_user_tables_autoanalyze_count_total)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_user_tables_autoanalyze_count"}
      - record: pg_stat_user_tables_autovacuum_count
        expr: |-
          (pg_stat_user_tables_autovacuum_count_total)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_user_tables_autovacuum_count"}
      - record: pg_stat_user_tables_idx_scan
        expr: |-
          (pg_stat_user_tables_idx_scan_total)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_user_tables_idx_scan"}
      - record: pg_stat_user_tables_idx_tup_fetch
        expr: |-
          (pg_stat_user_tables_idx_tup_fetch_total)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_user_tables_idx_tup_fetch"}
      - record: pg_stat_user_tables_last_analyze
        expr: |-
          (floor(pg_stat_user_tables_last_analyze_time_seconds) or 0 * pg_stat_user_tables_n_live_tup)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_user_tables_last_analyze"}
      - record: pg_stat_user_tables_last_autoanalyze
        expr: |-
          (floor(pg_stat_user_tables_last_autoanalyze_time_seconds) or 0 * pg_stat_user_tables_n_live_tup)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_user_tables_last_autoanalyze"}
      - record: pg_stat_user_tables_last_autovacuum
        expr: |-
          (floor(pg_stat_user_tables_last_autovacuum_time_seconds) or 0 * pg_stat_user_tables_n_live_tup)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_user_tables_last_autovacuum"}
      - record: pg_stat_user_tables_last_vacuum
        expr: |-
          (floor(pg_stat_user_tables_last_vacuum_time_seconds) or 0 * pg_stat_user_tables_n_live_tup)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_user_tables_last_vacuum"}
      - record: pg_stat_user_tables_n_tup_del
        expr: |-
          (pg_stat_user_tables_n_tup_del_total)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_user_tables_n_tup_del"}
      - record: pg_stat_user_tables_n_tup_hot_upd
        expr: |-
          (pg_stat_user_tables_n_tup_hot_upd_total)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_user_tables_n_tup_hot_upd"}
      - record: pg_stat_user_tables_n_tup_ins
        expr: |-
          (pg_stat_user_tables_n_tup_ins_total)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_user_tables_n_tup_ins"}
      - record: pg_stat_user_tables_n_tup_newpage_upd
        expr: |-
          (pg_stat_user_tables_n_tup_newpage_upd_total)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_user_tables_n_tup_newpage_upd"}
      - record: pg_stat_user_tables_n_tup_upd
        expr: |-
          (pg_stat_user_tables_n_tup_upd_total)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_user_tables_n_tup_upd"}
      - record: pg_stat_user_tables_seq_scan
        expr: |-
          (pg_stat_user_tables_seq_scan_total)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_user_tables_seq_scan"}
      - record: pg_stat_user_tables_seq_tup_read
        expr: |-
          (pg_stat_user_tables_seq_tup_read_total)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_user_tables_seq_tup_read"}
      - record: pg_stat_user_tables_vacuum_count
        expr: |-
          (pg_stat_user_tables_vacuum_count_total)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_stat_user_tables_vacuum_count"}
      - record: pg_static
        expr: |-
          (max without (system_identifier) (label_replace(pg_server_info, "short_version", "$1.0", "version", "([0-9.]+).*")))
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_static"}
      - record: pg_statio_user_tables_heap_blocks_hit
        expr: |-
          (pg_statio_user_tables_heap_blks_hit_total)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_statio_user_tables_heap_blocks_hit"}
      - record: pg_statio_user_tables_heap_blocks_read
        expr: |-
          (pg_statio_user_tables_heap_blks_read_total)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_statio_user_tables_heap_blocks_read"}
      - record: pg_statio_user_tables_idx_blocks_hit
        expr: |-
          (pg_statio_user_tables_idx_blks_hit_total)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_statio_user_tables_idx_blocks_hit"}
      - record: pg_statio_user_tables_idx_blocks_read
        expr: |-
          (pg_statio_user_tables_idx_blks_read_total)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_statio_user_tables_idx_blocks_read"}
      - record: pg_statio_user_tables_tidx_blocks_hit
        expr: |-
          (pg_statio_user_tables_tidx_blks_hit_total)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_statio_user_tables_tidx_blocks_hit"}
      - record: pg_statio_user_tables_tidx_blocks_read
        expr: |-
          (pg_statio_user_tables_tidx_blks_read_total)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_statio_user_tables_tidx_blocks_read"}
      - record: pg_statio_user_tables_toast_blocks_hit
        expr: |-
          (pg_statio_user_tables_toast_blks_hit_total)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_statio_user_tables_toast_blocks_hit"}
      - record: pg_statio_user_tables_toast_blocks_read
        expr: |-
          (pg_statio_user_tables_toast_blks_read_total)
          and on (job, instance) pgstrobe_target_info{kind="postgres"}
          unless on (job, instance) pgstrobe_custom_metric_info{name="pg_statio_user_tables_toast_blocks_read"}
