#!/usr/bin/env bash
# Run a command beside a private one-node Slurm, which is removed afterwards.
# Usage, as root: with_slurm.sh COMMAND...
# It needs Debian's packages slurmctld, slurmd, slurm-client and munge. SLURM_PORT and the port
# after it must be free.
set -euo pipefail
: "${1:?give the command to run}"
home=$(mktemp -d)
chmod 755 "$home"
port=${SLURM_PORT:-16817}
trap 'kill $(jobs -p) 2> /dev/null; wait; rm -rf "$home"' EXIT

export SLURM_CONF=$home/slurm.conf
cat > "$SLURM_CONF" <<END
ClusterName=ctkit
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=$port
SlurmdPort=$((port + 1))
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$home/munge.socket
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
JobCompType=jobcomp/filetxt
JobCompLoc=$home/jobs.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
NodeName=$(hostname -s) NodeAddr=127.0.0.1 CPUs=$(getconf _NPROCESSORS_ONLN)
PartitionName=main Nodes=ALL Default=YES
END

mungekey --create --keyfile "$home/munge.key"
munged --foreground --key-file "$home/munge.key" --socket "$home/munge.socket" \
    --pid-file "$home/munge.pid" --seed-file "$home/munge.seed" 2> "$home/munged.log" &
for _ in {1..50}; do [ -S "$home/munge.socket" ] || sleep 0.1; done
slurmctld -D > "$home/slurmctld.log" 2>&1 &
slurmd -D > "$home/slurmd.log" 2>&1 &
for _ in {1..60}; do [ "$(sinfo -h -o %t 2> /dev/null)" = idle ] && break || sleep 0.5; done
if [ "$(sinfo -h -o %t)" != idle ]; then
    tail "$home"/*.log >&2
    echo "Slurm did not start." >&2
    exit 1
fi

SLURM_JOBS_LOG=$home/jobs.log "$@"
