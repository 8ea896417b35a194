/usr/bin/rustc --edition 2021 -O --remap-path-prefix "$1=" -o host "$1/host.rs"
ulimit -c 0
# Newer versions print a thread's id, and the shell prints the pid of a command that aborts.
{ ./host || echo "status: $?"; } 2>&1 | sed -E 's/ \([0-9]+\)//; /Aborted/d'
