#!/bin/bash
# Tests the devices that need hardware, on QEMU's emulation of it: PCIe NVMe with and without an
# IOMMU, and DAX. The guest is Debian's kernel and guest.sh; it has no network and no host disk.
#
#   run.sh BUILD
set -euo pipefail
build=$(realpath "$1")
here=$(realpath "$(dirname "$0")")

kernel=$build/vm-kernel
if [[ ! -d $kernel/boot ]]; then
  package=$(apt-cache depends linux-image-amd64 | awk '/Depends/ { print $2; exit }')
  echo "Downloading $package into $kernel; nothing is installed"
  mkdir -p "$kernel"
  (cd "$kernel" && apt-get download -qq "$package" && dpkg -x ./*.deb . && rm ./*.deb)
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root
mkdir -p "$root"/{bin,dev,etc,proc,sys,tmp,var/tmp,mnt}
programs=("$build/evfs" "$build/evfs-exec" "$build/libevfs.so" "$(command -v fio)" /sbin/mke2fs)
cp "${programs[@]}" "$(command -v busybox)" "$root/bin"
ldd "${programs[@]}" | grep -o '[[:space:]]/[^ ]*' | tr -d '[:blank:]' | sort -u |
  xargs cp -L --parents -t "$root"
(
  cd "$kernel"
  cp -r --parents -t "$root" lib/modules/*/kernel/{block,virt,lib/crc*,crypto/crc*} \
    lib/modules/*/kernel/{drivers/{vfio,uio,nvme/host,nvdimm,dax},fs/{ext4,jbd2,mbcache*}} \
    lib/modules/*/kernel/arch/x86/crypto/crc*
)
install "$here/guest.sh" "$root/init"
(cd "$root" && find . | cpio --quiet -o -H newc) >"$work/initrd"

drives=()
slot=4
for sector in 512 4096 512; do
  truncate -s 128M "$work/drive$slot"
  drives+=(-drive "file=$work/drive$slot,format=raw,if=none,id=d$slot" -device
    "nvme,drive=d$slot,serial=evfs$slot,addr=$slot,logical_block_size=$sector,physical_block_size=$sector")
  slot=$((slot + 1))
done

# The two memmap ranges are set aside as persistent memory.
timeout 1200 qemu-system-x86_64 -accel tcg -cpu max -smp 2 -m 4G -nodefaults -display none \
  -machine q35,kernel-irqchip=split -device intel-iommu,intremap=on,aw-bits=48 "${drives[@]}" \
  -kernel "$kernel"/boot/vmlinuz-* -initrd "$work/initrd" -no-reboot -serial stdio \
  -append 'console=ttyS0 loglevel=1 panic=-1 intel_iommu=on iommu=pt memmap=256M!4G memmap=256M!5G' \
  -trace pci_nvme_flush_ns -D "$work/trace" </dev/null | sed -u 's/\r//g' | tee "$work/console"

flushes=$(grep -c pci_nvme_flush_ns "$work/trace" || true)
echo "The drives received $flushes flushes"
grep -q '^[1-9][0-9]* passed, 0 failed$' "$work/console" && ((flushes > 0))
