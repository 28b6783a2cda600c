#!/bin/busybox sh
# shellcheck shell=dash
# The init of the machine that run.sh starts.
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mkdir /dev/hugepages /dev/shm
mount -t hugetlbfs hugetlbfs /dev/hugepages
chmod 1777 /tmp /var/tmp /dev/shm
chmod 755 /
echo 'user:x:1000:1000::/tmp:/bin/sh' >/etc/passwd
depmod
for module in crc32c_generic crct10dif_generic crc64_rocksoft_generic nvme vfio-pci \
  vfio_iommu_type1 uio_pci_generic ext4 nd_e820 nd_pmem dax_pmem device_dax; do
  modprobe $module
done
until [ -e /dev/nvme2n1 ] && [ -e /dev/pmem1 ]; do sleep 1; done

# Makes a volume, writes with checksums, and finds the data again under a new engine. BOUNCED
# matches the number of pages that may go through a copy.
cat >/bin/exercise <<'END'
#!/bin/sh
set -e
export EVFS_DEVICE=$1 EVFS_CACHE=4M
shift
job="--directory=/evfs --verify=crc32c --verify_fatal=1 --verify_state_save=0 --rw=randwrite
  --size=6m --bsrange=4k-64k --fsync=50 --name=buffered --name=direct --direct=1"
evfs mkfs "$EVFS_DEVICE" "$@"
evfs doctor >/tmp/doctor.$$
if grep msync /tmp/doctor.$$; then exit 1; fi
evfs run -- sh -c "fio $(echo $job) && evfs status" >/tmp/status.$$
grep "bounced pages" /tmp/status.$$
grep -qE "bounced pages +$BOUNCED$" /tmp/status.$$
evfs stop
evfs run -- fio --verify_only $job
evfs stop
evfs fsck
END
chmod +x /bin/exercise

# fio writes 3,072 pages and reads them back. With an IOMMU, only the journal and metadata are copied.
export BOUNCED='[0-9]{1,3}'
passed=0
failed=0
check() {
  name=$1
  shift
  if "$@" >/tmp/output 2>&1; then
    passed=$((passed + 1))
    echo "ok    $name $(grep -o "bounced pages.*" /tmp/output | tr -s " ")"
  else
    failed=$((failed + 1))
    echo "FAIL  $name"
    tail -n 20 /tmp/output /tmp/evfs-*/*.log
  fi
}

refuses() {
  ! evfs mkfs "$1" 2>/tmp/refusal && cat /tmp/refusal && grep -q "$2" /tmp/refusal
}

lacks() {
  ! evfs doctor "$1" >/tmp/findings && cat /tmp/findings && grep -q "LACK.*$2" /tmp/findings
}

bind_drive() {
  echo "$1" >"/sys/bus/pci/devices/$1/driver/unbind"
  echo "$2" >"/sys/bus/pci/devices/$1/driver_override"
  echo "$1" >/sys/bus/pci/drivers_probe
}

check "a drive that the kernel holds is refused" refuses nvme:00:04.0 "kernel's nvme driver"
check "the doctor says to bind it" lacks nvme:00:04.0 "bind it to vfio-pci"
check "a wrong address is refused" refuses nvme:00:0e.0 "no such PCI device"

bind_drive 0000:00:04.0 vfio-pci
check "vfio, 512 B sectors" exercise nvme:0000:00:04.0

bind_drive 0000:00:05.0 vfio-pci
check "the doctor finds a user's lacks" su user -c \
  "evfs doctor nvme:00:05.0 | grep -c 'LACK.*\(its owner\|ulimit -l\)' | grep -x 2"
chown 1000 /dev/vfio/[0-9]*
ulimit -l 1048576
check "vfio, 4 KiB sectors, not root" su user -c "exercise nvme:0000:00:05.0"

bind_drive 0000:00:06.0 uio_pci_generic
check "uio without huge pages is refused" refuses nvme:00:06.0 "huge pages"
echo 160 >/proc/sys/vm/nr_hugepages
check "uio with huge pages" env BOUNCED='[0-9]{4,}' exercise nvme:0000:00:06.0

/bin/mke2fs -q -t ext4 -b 4096 /dev/pmem0 && mount -t ext4 -o dax /dev/pmem0 /mnt
check "fsdax" exercise pmem:/mnt/volume --size 128M

cd /sys/bus/nd/devices || exit
echo namespace1.0 >namespace1.0/driver/unbind
echo 65766673-0000-4000-8000-000000000001 >dax1.0/uuid
echo pmem >dax1.0/mode
echo namespace1.0 >dax1.0/namespace
echo dax1.0 >../drivers/dax_pmem/bind
check "devdax" exercise pmem:/dev/dax1.0

echo "$passed passed, $failed failed"
poweroff -f
