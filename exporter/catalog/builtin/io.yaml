name: io
summary: I/O by kind of process, object and context, from pg_stat_io (16 and later).
query:
  16: |
    SELECT *, CASE WHEN current_setting(CASE object WHEN 'wal' THEN 'track_wal_io_timing'
                                        ELSE 'track_io_timing' END)::bool
                   THEN 0.001::float8 END AS timed
    FROM pg_stat_io
epoch: stats_reset
labels: {backend_type: backend_type, object: object, context: context}
metrics:
  pg_stat_io_reads_total:
    help: Read operations, of one block each before 18. The OS cache may have served them.
    value: reads
  pg_stat_io_read_bytes_total:
    help: Bytes read.
    value: {16: reads * op_bytes, 18: read_bytes}
  pg_stat_io_read_time_seconds_total:
    help: Time spent waiting for reads. Needs timing to be tracked.
    value: read_time * timed
  pg_stat_io_writes_total:
    help: Write operations, of one block each before 18.
    value: writes
  pg_stat_io_write_bytes_total:
    help: Bytes written.
    value: {16: writes * op_bytes, 18: write_bytes}
  pg_stat_io_write_time_seconds_total:
    help: Time spent waiting for writes. Needs timing to be tracked.
    value: write_time * timed
  pg_stat_io_writebacks_total:
    help: Blocks that the kernel was asked to write out.
    value: writebacks
  pg_stat_io_writeback_time_seconds_total:
    help: Time spent asking for that. Needs timing to be tracked.
    value: writeback_time * timed
  pg_stat_io_extends_total:
    help: Relation extensions, of one block each before 18.
    value: extends
  pg_stat_io_extend_bytes_total:
    help: Bytes by which relations grew.
    value: {16: extends * op_bytes, 18: extend_bytes}
  pg_stat_io_extend_time_seconds_total:
    help: Time spent extending relations. Needs timing to be tracked.
    value: extend_time * timed
  pg_stat_io_hits_total:
    help: Blocks found in a buffer.
    value: hits
  pg_stat_io_evictions_total:
    help: Buffers evicted to make room.
    value: evictions
  pg_stat_io_reuses_total:
    help: Buffers reused within a ring.
    value: reuses
  pg_stat_io_fsyncs_total:
    help: Calls of fsync.
    value: fsyncs
  pg_stat_io_fsync_time_seconds_total:
    help: Time spent in fsync. Needs timing to be tracked.
    value: fsync_time * timed
---
name: slru
summary: The small caches for transaction status and the like, under their names from 17 on.
query: SELECT * FROM pg_stat_slru
epoch: stats_reset
labels:
  name:
    14: >-
      CASE name WHEN 'CommitTs' THEN 'commit_timestamp' WHEN 'Xact' THEN 'transaction'
                WHEN 'MultiXactMember' THEN 'multixact_member' WHEN 'Serial' THEN 'serializable'
                WHEN 'MultiXactOffset' THEN 'multixact_offset' WHEN 'Subtrans' THEN 'subtransaction'
                ELSE lower(name) END
    17: name
metrics:
  pg_stat_slru_blks_zeroed_total:
    help: Blocks initialised.
    value: blks_zeroed
  pg_stat_slru_blks_hit_total:
    help: Blocks found in the cache.
    value: blks_hit
  pg_stat_slru_blks_read_total:
    help: Blocks read from disk.
    value: blks_read
  pg_stat_slru_blks_written_total:
    help: Blocks written to disk.
    value: blks_written
  pg_stat_slru_blks_exists_total:
    help: Checks that a block exists.
    value: blks_exists
  pg_stat_slru_flushes_total:
    help: Flushes of dirty data.
    value: flushes
  pg_stat_slru_truncates_total:
    help: Truncations.
    value: truncates
