#!/bin/sh
# PID 1 of a VM: mounts what a cgroup-v2-only host has, runs /job, reports its status, powers off.
# The first serial port is the kernel's console, the second the job's, the third the status's.
export PATH=/usr/local/bin:/usr/sbin:/bin HOME=/root
mkdir -p /dev /proc /sys /run /root /var/tmp /var/lib /var/log
mount -t devtmpfs dev /dev

if [ -d /modules ]; then
    for module in /modules/*; do insmod "$module"; done
fi

# Container runtimes cannot pivot away from an initramfs, so the lab comes on a disk.
if [ ! -e /job ]; then
    mkdir /disk
    until [ -b /dev/vda ]; do sleep 0.1; done
    mount -t ext4 -o noatime,nobarrier /dev/vda /disk
    exec switch_root /disk /init
fi

mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t cgroup2 -o nsdelegate cgroup2 /sys/fs/cgroup
mount -t tmpfs tmpfs /run
mkdir -p /dev/pts /dev/shm
mount -t devpts devpts /dev/pts
ln -s /proc/self/fd /dev/fd
ip link set lo up

exec < /dev/ttyS1 > /dev/ttyS1 2>&1
stty -onlcr -echo
sh /job
echo $? > /dev/ttyS2
# Changing a terminal's settings waits until its output has been sent.
stty onlcr
poweroff -f
