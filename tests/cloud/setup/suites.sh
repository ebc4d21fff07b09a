# shellcheck shell=bash disable=SC2154
# Runs the tests, on the machine outside the cloud.

run_pytest() {
  local machine pids=()
  for machine in "${computes[@]}"; do pids+=("PID_$machine=$(pid "$machine")"); done
  on outside env "${pids[@]}" /opt/tests/bin/pytest -p no:cacheprovider --verbose --capture=no --durations=0 --tb=short --disable-warnings \
    -k "$1" /srv/tests/test_{member,horizon,admin,evacuation}.py 2>&1 | tee --append "$log/pytest.log"
}

# test_router_rescheduling wants a floating IP to fail with its L3 agent. Here it needs none.
run_tempest() {
  local suites='^tempest.(scenario.test_(network_(basic|advanced|v6)|security_groups)|api.network.admin.test_ports)'
  on outside /opt/tests/bin/python /srv/tests/setup/tempest_workspace.py /srv/log/tempest
  on outside env --chdir /srv/log/tempest PATH=/opt/tests/bin:/usr/sbin:/usr/bin TEMPEST_CONFIG_DIR=. \
    stestr run --concurrency 2 --exclude-regex test_router_rescheduling "${1:-$suites}" | tee "$log/tempest.log" | grep --line-buffered -E '^(\{| - )'
  [[ $(grep -cxE ' - (Failed: 0|Skipped: 0|Passed: [1-9][0-9]*)' "$log/tempest.log") == 3 ]]
}
