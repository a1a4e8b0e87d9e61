#!/bin/sh
# Run one phase to its end in an unpacked shipment: sh bootstrap.sh train|exam
# However it ends, run/results/PHASE.status.json says how.
python=@PYTHON@
phase=$1
case $phase in train | exam) ;; *) echo "usage: sh bootstrap.sh train|exam" >&2; exit 2 ;; esac
cd "$(dirname "$0")" || exit
umask 022
mkdir -p run/results || exit
status=run/results/$phase.status.json
log=run/examiner.log

report() {
  printf '{"format":1,"state":"%s","detail":"%s","heartbeat_ms":%s000,"failure":%s}' \
    "$1" "$2" "$(date +%s)" "$3" >"$status.new" && mv "$status.new" "$status"
}

fail() {
  words=$(tail -c 500 $log | tr -c ' -~' ' ' | tr '"\\' "'/")
  report failed "$1" "{\"stage\":\"examiner\",\"reason\":\"$1\",\"message\":\"$2. $words\"}"
  exit 3
}

has_ended() { grep -qs "^{\"format\":1,\"state\":\"$1\"" "$status"; }

has_ended done && exit 0
has_ended failed && exit 3
: >>$log
report running "preparing the pod" null

if [ "$python" = python3 ] && ! command -v python3 >/dev/null; then
  report running "installing Python" null
  export DEBIAN_FRONTEND=noninteractive
  timeout 300 apt-get -qq update >>$log 2>&1
  timeout 600 apt-get -qq install -y --no-install-recommends python3 >>$log 2>&1
fi
"$python" -c 'import sys; sys.version_info >= (3, 11) or sys.exit(sys.version)' >>$log 2>&1 ||
  fail no_python "$python is not Python 3.11 or later; set PRISM_POD_PYTHON"

PYTHONPATH=$PWD "$python" -P -m harness.pod "$phase" >>$log 2>&1

has_ended done && exit 0
has_ended failed && exit 3
fail lost "the examiner is gone and left no result"
