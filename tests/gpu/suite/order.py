"""Every step, the most valuable first, since the deadline cuts off the last ones."""

import advice
import endings
import frameworks
import graphs
import incidents
import known_work
import nccl
import overhead
import pytorch
import questions
import streams
from step import StepFunction

STEPS: list[StepFunction] = [
    pytorch.training_with_a_timed_stop,
    pytorch.training_matches_torch_profiler,
    known_work.counts_and_times_of_known_work,
    questions.in_which_order_do_graph_callbacks_come,
    graphs.graph_nodes_keep_their_capture,
    pytorch.pytorch_graph_keeps_its_capture,
    streams.streams_wait_for_events,
    streams.legacy_stream_waits_for_the_others,
    streams.the_path_follows_events,
    advice.advice_predicts_a_rerun,
    advice.steps_of_a_host_that_runs_ahead,
    streams.polling_an_event_is_a_wait,
    streams.spinning_for_the_gpu_is_a_wait,
    questions.what_fires_when_a_runtime_callback_is_off,
    questions.what_do_stream_and_context_records_say,
    endings.last_flush_keeps_the_last_kernels,
    nccl.nccl_sends_to_itself,
    pytorch.torch_profiler_keeps_working,
    overhead.overhead_on_a_training_step,
    overhead.overhead_on_launches_and_a_large_graph,
    known_work.gpu_has_its_uuid,
    known_work.context_creation_is_a_call,
    known_work.a_programs_own_client_gets_cupti,
    known_work.record_and_doctor,
    graphs.graph_capture_outlives_the_flight_recorder,
    incidents.snapshot_has_the_work_so_far,
    graphs.whole_graphs,
    graphs.cloned_and_child_graphs,
    graphs.updated_graph,
    endings.exit_with_work_in_flight,
    endings.sigkill_keeps_flushed_kernels,
    endings.timed_stop_finishes_while_blocked,
    overhead.full_launch_rate_drops_nothing,
    streams.threads_and_their_default_streams,
    pytorch.data_loader_forks,
    pytorch.operators_and_tensors,
    nccl.torch_distributed_has_sizes,
    nccl.ddp_counts_each_collective_once,
    frameworks.jax_matches_a_bare_client,
    frameworks.jax_profiler_keeps_working,
    frameworks.cupy_matches_cuda_events,
    frameworks.triton_autotuning,
    frameworks.kernels_belong_to_the_ranges_of_their_tasks,
    pytorch.torch_compile,
    known_work.memory_of_known_allocations,
    known_work.captures_hold_only_their_work,
    known_work.cupti_is_found_unaided,
    known_work.known_work_through_cupti_12,
    known_work.batch_copies,
    known_work.names_survive_module_reloads,
    graphs.conditional_graph_node,
    questions.what_do_device_records_say_of_hidden_gpus,
    questions.does_setenv_in_the_process_inject,
    questions.which_callbacks_does_a_chevron_launch_fire,
    questions.do_captured_launches_fire_callbacks_without_running,
    questions.do_stream_handles_map_to_record_ids,
    questions.does_a_running_kernel_withhold_its_buffer,
    questions.do_records_outlive_their_context_without_a_flush,
    questions.does_subscribing_start_the_driver,
    questions.does_torch_profiler_take_the_buffers_and_clock,
    overhead.overhead_after_a_stop,
    overhead.soak,
    # These may crash or hang inside the driver.
    questions.do_cupti_12_and_13_work_side_by_side,
    questions.does_finalize_break_a_capture,
    questions.does_finalize_wait_for_a_running_kernel,
]
