; One cached 256 MiB file that holds a pattern, and half a second for each job.
filename=file
size=256m
buffer_pattern=0x4576465321a55a07
scramble_buffers=0
invalidate=0
fadvise_hint=0
norandommap
stonewall
group_reporting
lat_percentiles=1
