// Writes a file on an EvFS volume, and reads it back with all its blocks in flight at once.
//
//   cc blocks.c $(pkg-config --cflags --libs evfs) -o blocks && ./blocks vol.img
#include <evfs.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kBlocks = 64, kBlockBytes = 4096 };
static char written[kBlocks][kBlockBytes];
static char fetched[kBlocks][kBlockBytes];

static int64_t Check(int64_t result) {
  if (result >= 0) return result;
  fprintf(stderr, "%s\n", strerror((int)-result));
  exit(1);
}

int main(int argc, char** argv) {
  evfs_volume* volume;
  char message[512];
  if (evfs_attach(argc > 1 ? argv[1] : NULL, NULL, &volume, message, sizeof(message)) != 0) {
    fprintf(stderr, "%s\n", message);
    return 1;
  }

  evfs_file* file;
  Check(evfs_open(volume, "/blocks", O_RDWR | O_CREAT | O_TRUNC, 0644, &file));
  for (int i = 0; i < kBlocks; ++i) memset(written[i], i, kBlockBytes);
  Check(evfs_pwrite(file, written, sizeof(written), 0));
  Check(evfs_fsync(file));

  evfs_queue* queue;
  Check(evfs_queue_create(&queue));
  for (int i = 0; i < kBlocks; ++i) {
    Check(evfs_submit_pread(queue, file, fetched[i], kBlockBytes, i * kBlockBytes, written[i]));
  }
  int same = 0;
  for (evfs_completion done; Check(evfs_poll(queue, &done, 1, EVFS_FOREVER)) == 1;) {
    const char* expected = done.tag;
    same += memcmp(fetched[(int)expected[0]], expected, Check(done.result)) == 0;
  }
  printf("read %d blocks\n", same);

  evfs_queue_destroy(queue);
  evfs_close(file);
  evfs_detach(volume);
  return same == kBlocks ? 0 : 1;
}
