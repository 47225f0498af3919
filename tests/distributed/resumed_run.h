/* The job that test_jobs.sh interrupts and resumes. */
#ifndef KILN_TESTS_DISTRIBUTED_RESUMED_RUN_H
#define KILN_TESTS_DISTRIBUTED_RESUMED_RUN_H

/* Resumes the toy in `folder`, and gives an exit code. With `fate` "finish" it checks the result.
 * With "kill", "exit", "fail" or "interrupt", that befalls the last rank after a few updates. */
int resume_toy(const char *folder, const char *fate);

#endif
