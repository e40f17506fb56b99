name: checkpointer
summary: Checkpoint frequency and cost.
query:
  14: SELECT * FROM pg_stat_bgwriter
  17: SELECT * FROM pg_stat_checkpointer
epoch: stats_reset
metrics:
  pg_stat_checkpointer_num_timed_total:
    help: Checkpoints that came due by time, skipped ones included. Before 17, restartpoints too.
    value: {14: checkpoints_timed, 17: num_timed}
  pg_stat_checkpointer_num_requested_total:
    help: Checkpoints requested ahead of schedule, by WAL volume or a command. Before 17, restartpoints too.
    value: {14: checkpoints_req, 17: num_requested}
  pg_stat_checkpointer_num_done_total:
    help: Checkpoints performed.
    value: {18: num_done}
  pg_stat_checkpointer_restartpoints_timed_total:
    help: Restartpoints that came due by time or were retried, skipped ones included.
    value: {17: restartpoints_timed}
  pg_stat_checkpointer_restartpoints_req_total:
    help: Restartpoints requested, skipped ones included.
    value: {17: restartpoints_req}
  pg_stat_checkpointer_restartpoints_done_total:
    help: Restartpoints performed.
    value: {17: restartpoints_done}
  pg_stat_checkpointer_write_time_seconds_total:
    help: Time in the write phase, counted as each checkpoint ends.
    value: {14: checkpoint_write_time / 1000, 17: write_time / 1000}
  pg_stat_checkpointer_sync_time_seconds_total:
    help: Time in the sync phase, counted as each checkpoint ends.
    value: {14: checkpoint_sync_time / 1000, 17: sync_time / 1000}
  pg_stat_checkpointer_buffers_written_total:
    help: Shared buffers written by checkpoints.
    value: {14: buffers_checkpoint, 17: buffers_written}
  pg_stat_checkpointer_written_bytes_total:
    help: Bytes of shared buffers written by checkpoints.
    value:
      14: buffers_checkpoint * current_setting('block_size')::int
      17: buffers_written * current_setting('block_size')::int
  pg_stat_checkpointer_slru_written_total:
    help: SLRU buffers written by checkpoints.
    value: {18: slru_written}
---
name: bgwriter
summary: The background writer, and the writes left to backends.
query: SELECT * FROM pg_stat_bgwriter
epoch: stats_reset
metrics:
  pg_stat_bgwriter_buffers_clean_total:
    help: Buffers written by the background writer.
    value: buffers_clean
  pg_stat_bgwriter_maxwritten_clean_total:
    help: Times that it stopped at bgwriter_lru_maxpages.
    value: maxwritten_clean
  pg_stat_bgwriter_buffers_alloc_total:
    help: Buffers allocated.
    value: buffers_alloc
  pg_stat_bgwriter_buffers_backend_total:
    help: Buffers written or extended by backends. From 17, see pg_stat_io.
    value: {14: buffers_backend, 17: null}
  pg_stat_bgwriter_buffers_backend_fsync_total:
    help: Calls of fsync by backends. From 17, see pg_stat_io.
    value: {14: buffers_backend_fsync, 17: null}
