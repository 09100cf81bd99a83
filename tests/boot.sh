#!/bin/bash
# Becomes systemd, on a throwaway copy of this machine. test_systemd.py runs it in new namespaces.
# Arguments: an empty folder, then pairs of a folder to show and the place to show it in.
# Those are read-only, except /var/cache.
set -euo pipefail
[[ $$ == 1 ]]

# Every write, anywhere, goes to memory.
mount -t tmpfs layers "$1"
cd "$1"
shift
mkdir upper work root
mount -t overlay -o lowerdir=/,upperdir=upper,workdir=work root root
cd root
for folder in dev run tmp opt srv var/lib var/log var/tmp etc/systemd/system; do
  mount -t tmpfs -o mode=755 empty "$folder"
done
chmod 1777 tmp var/tmp
while (($#)); do
  [[ $2 == /var/cache ]] && mode=rw || mode=ro
  mount --mkdir --bind -o $mode "$1" ".$2"
  shift 2
done

# The kernel's settings and devices are shared with the real machine, so they are out of reach.
mount -t proc proc proc
mount --bind -o ro proc/sys proc/sys
mount -t sysfs -o ro sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
cp -a /dev/{null,zero,full,random,urandom,tty} dev/
mount --mkdir -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx
pivot_root . mnt
umount --lazy /mnt
cd /
mount --make-rshared /

# Of the machine's units only the journal's are known, so none of its jobs can start.
mkdir /run/units
cp /lib/systemd/system/systemd-journal{d.service,d.socket,-flush.service} /run/units/
for target in sysinit basic timers multi-user; do
  echo [Unit] >"/run/units/$target.target"
done
printf '[Unit]\nWants=systemd-journal-flush.service multi-user.target\n' >/run/units/default.target
install -d -g systemd-journal -m 2755 /var/log/journal
systemd-id128 new >/etc/machine-id
exec setpriv --bounding-set -sys_time,-sys_module,-sys_rawio,-sys_boot,-audit_control,-syslog \
  env -i container=test SYSTEMD_UNIT_PATH=/etc/systemd/system:/run/units \
  SYSTEMD_GENERATOR_PATH=/nonexistent /lib/systemd/systemd --unit=default.target
