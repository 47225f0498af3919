/* Each job gets a thread of its own, which checks that the snapshot is finite, saves it, and prunes
 * older checkpoints. */
#include "train/checkpoint/writer.h"

#include <signal.h>

/* Older checkpoints are deleted only once a finite new one is on the disk. */
static kn_status write_checkpoint(const kn_checkpoint_job *job) {
    KN_TRY(kn_require_finite(job->snapshot, job->not_finite, job->updates));
    if ((job->syncs_metrics && kn_run_folder_sync_metrics(job->folder) != KN_OK) ||
        kn_run_folder_save_checkpoint(job->folder, job->updates, job->snapshot) != KN_OK)
        return kn_fail(kn_error_status(), "checkpoint failed: %s", kn_error_message());
    return kn_run_folder_prune(job->folder, job->keep, job->best);
}

static void *run_job(void *argument) {
    kn_checkpoint_writer *writer = argument;
    if (write_checkpoint(&writer->job) != KN_OK) writer->failure = kn_error_capture();
    kn_weights_free(writer->job.snapshot);
    atomic_store(&writer->done, true);
    return NULL;
}

static kn_status report_failure(kn_checkpoint_writer *writer) {
    if (!writer->failure) return KN_OK;
    const kn_status status = kn_error_raise(writer->failure);
    kn_error_release(writer->failure);
    writer->failure = NULL;
    return status;
}

kn_status kn_checkpoint_writer_start(kn_checkpoint_writer *writer, kn_checkpoint_job job) {
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    writer->job = job;
    atomic_store(&writer->done, false);

    /* The thread inherits this mask, so the program's handlers never run on it. */
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (size_t i = 0; i < KN_COUNT_OF(faults); i++) sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    writer->running = pthread_create(&writer->thread, NULL, run_job, writer) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (writer->running) return KN_OK;

    run_job(writer); /* With no thread to be had, a slow checkpoint beats none. */
    return report_failure(writer);
}

kn_status kn_checkpoint_writer_wait(kn_checkpoint_writer *writer) {
    if (!writer->running) return KN_OK;
    pthread_join(writer->thread, NULL);
    writer->running = false;
    return report_failure(writer);
}

kn_status kn_checkpoint_writer_poll(kn_checkpoint_writer *writer) {
    return atomic_load(&writer->done) ? kn_checkpoint_writer_wait(writer) : KN_OK;
}
