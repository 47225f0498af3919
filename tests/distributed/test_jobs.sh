#!/usr/bin/env bash
# Real jobs under mpirun: test_ranks on two and three ranks, and one run that is resumed after each
# way in which a rank can end.
# shellcheck source=tests/distributed/launch.sh
source "$KILN_SOURCE_DIR/tests/distributed/launch.sh"
program=$KILN_BUILD_DIR/test_ranks

for ranks in 2 3; do
    exits 0 job $ranks "$program"
    [ "$(grep -c 'OK ] a_learner_trains_as_one_process' out)" = $ranks ] || fail "$(cat out err)"
done

# goes PID: mpirun does not wait for the ranks that it kills, so one may still be on its way out.
goes() {
    local deadline=$((SECONDS + 20))
    while [[ $(ps -o stat= -p "$1") == [!Z]* ]]; do
        [ $SECONDS -lt $deadline ] || fail "a rank outlived its job: $(ps -o pid,stat,args -p "$1")"
        sleep 0.05
    done
}

# ends CODE RANKS FATE: resumes the one run, and leaves no process behind.
ends() {
    exits "$1" job "$2" "$program" run "$3"
    local pids
    mapfile -t pids < <(sed -n 's/^pid \([0-9]*\) .* in run$/\1/p' out)
    [ ${#pids[@]} = "$2" ] || fail "not $2 ranks started: $(cat out err)"
    for pid in "${pids[@]}"; do goes "$pid"; done
}

ends 1 3 fail
holds err '^toy 0: .*rank 2: the disk is on fire'
ends 1 2 interrupt
holds out 'starts after 1 updates'
holds err '^toy 0: interrupted by SIGTERM after 3 updates; run can be resumed'
ends 1 2 exit
holds out 'starts after 3 updates'
holds err '^toy 0: rank 1 has exited'
ends 137 3 kill
holds out 'starts after 4 updates'
holds err 'rank 2 .* signal 9'
cp -r run alone
ends 0 2 finish
holds run/experiment.log ', 3 ranks: '
holds run/experiment.log ', 2 ranks: '
[ "$(wc -l <run/metrics.jsonl)" = 4 ] || fail "not one line for each pass: $(cat run/metrics.jsonl)"
exits 0 "$program" alone finish
holds out 'starts after [45] updates'

# shellcheck source=tests/support/small_mnist.sh
source "$KILN_SOURCE_DIR/tests/support/small_mnist.sh"
exits 0 job 2 "$KILN_BUILD_DIR/examples/mnist" --data data --epochs 1
holds runs/mnist-1/experiment.log ' 2 ranks'
[ "$(ls runs)" = mnist-1 ] || fail "more than one rank made a folder"
[ "$(grep -c '^Validation accuracy' out)" = 1 ] || fail "not one result: $(cat out)"

# Ranks divide the cores, though mpirun binds each to one.
unset KILN_THREADS
exits 0 "$KILN_BUILD_DIR/kiln-bench" mlp --seconds 0
cores=$(sed 's/.*"threads": \([0-9]*\).*/\1/' out)
for ranks in 1 2; do
    exits 0 job $ranks "$KILN_BUILD_DIR/kiln-bench" mlp --seconds 0.01
    holds out "\"threads\": $((cores < ranks ? 1 : cores / ranks)), \"ranks\": $ranks"
    [ "$(wc -l <out)" = 1 ] || fail "more than one rank printed"
done
