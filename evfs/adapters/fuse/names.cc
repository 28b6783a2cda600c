// Requests that find, make and remove names.

#include "evfs/client/names/names.h"

#include "evfs/adapters/fuse/mount.h"
#include "evfs/client/names/attributes.h"

namespace evfs::fuse {
namespace {

// A name in a directory, which need not exist. All but a lookup find one in order to change it.
struct Name : client::PathEnd {
  Status Find(fuse_req_t request, fuse_ino_t directory, const char* text,
              decltype(FindNode)* find = FindNodeToChange) {
    TRY_ASSIGN(const Node node, find(request, directory));
    client::PathCursor cursor(text);
    return client::Walk(*node.attachment, node.node, CallerOf(request), cursor,
                        client::Ending::kStay, *this)
        .status();
  }
};

Result<fuse_entry_param> Describe(fuse_req_t request, Attachment& attachment, shm::NodeId node) {
  Attributes attributes;
  TRY(attachment.ReadCurrentAttributes(node, attributes));
  fuse_entry_param entry = {
      .ino = MountOf(request).engines.NumberOf(attachment, node, S_ISREG(attributes.mode)),
      .generation = Engines::Mark()};
  entry.attr_timeout = entry.entry_timeout = MountOf(request).cache_seconds();
  client::FillStat(attachment, attributes, entry.attr);
  return entry;
}

Status ReplyEntry(fuse_req_t request, Attachment& attachment, shm::NodeId node) {
  TRY_ASSIGN(const fuse_entry_param entry, Describe(request, attachment, node));
  fuse_reply_entry(request, &entry);
  return {};
}

Status Pin(fuse_req_t request, Name& name) {
  TRY_ASSIGN(File * held, client::Open(name, CallerOf(request), O_PATH, {}));
  MountOf(request).pins.Add(FileUse(held));
  return {};
}

// Before a change that may take a name away. A kernel that caches names has not just looked it up.
Status PinIfCached(fuse_req_t request, Name& name) {
  return MountOf(request).exclusive && name.error == 0 ? Pin(request, name) : Status();
}

void Lookup(fuse_req_t request, fuse_ino_t directory, const char* text) {
  Serve(request, [&]() -> Status {
    while (true) {
      Name name;
      TRY(name.Find(request, directory, text, FindNode));
      const Status held = Pin(request, name);
      if (held.code() == EAGAIN) continue;
      TRY(held);
      return ReplyEntry(request, *name.attachment, name.target.node);
    }
  });
}

void Forget(fuse_req_t request, fuse_ino_t number, uint64_t) {
  MountOf(request).pins.Forget(Engines::NodeOf(number));
  fuse_reply_none(request);
}

void Create(fuse_req_t request, fuse_ino_t directory, const char* text, mode_t mode,
            fuse_file_info* info) {
  Serve(request, [&]() -> Status {
    Name name;
    TRY(name.Find(request, directory, text));
    const Result<File*> made =
        client::Open(name, CallerOf(request), (info->flags & O_ACCMODE) | O_CREAT | O_EXCL,
                     {mode, fuse_req_ctx(request)->umask});
    // Another process was first. The kernel must look again, and check that file's permissions.
    if (made.code() == EEXIST && (info->flags & O_EXCL) == 0) return Status(ESTALE);
    if (!made.ok()) return made.status();
    FileUse file(*made);
    TRY_ASSIGN(const fuse_entry_param entry, Describe(request, *name.attachment, file->node()));
    ReplyOpened(request, *file.release(), info, &entry);
    return {};
  });
}

void Make(fuse_req_t request, fuse_ino_t directory, const char* text, mode_t mode, dev_t device,
          std::string_view target) {
  Serve(request, [&]() -> Status {
    Name name;
    TRY(name.Find(request, directory, text));
    TRY_ASSIGN(const shm::NodeId node,
               client::Make(name, CallerOf(request), {mode, fuse_req_ctx(request)->umask}, device,
                            target));
    return ReplyEntry(request, *name.attachment, node);
  });
}

void Link(fuse_req_t request, fuse_ino_t number, fuse_ino_t directory, const char* text) {
  Serve(request, [&]() -> Status {
    TRY_ASSIGN(const Node node, FindNode(request, number));
    Name name;
    TRY(name.Find(request, directory, text));
    TRY(client::Link({.attachment = node.attachment, .target = node}, name, CallerOf(request)));
    return ReplyEntry(request, *node.attachment, node.node);
  });
}

void ReadLink(fuse_req_t request, fuse_ino_t number) {
  Serve(request, [&]() -> Status {
    TRY_ASSIGN(const Node node, FindNode(request, number));
    std::array<char, shm::kMaxSymlinkBytes + 1> target;
    size_t length = 0;
    TRY(node.attachment->OwnText(node.node, target, length));
    target[length] = '\0';
    fuse_reply_readlink(request, target.data());
    return {};
  });
}

// After a change that may have taken the name from what it led to.
void NoteIfRemoved(fuse_req_t request, const Name& name) {
  Attributes left;
  if (name.error == 0 && name.attachment->ReadAttributes(name.target.node, left).ok() &&
      left.links == 0) {
    MountOf(request).pins.NoteRemoved(left.node);
  }
}

template <Status (*kRemove)(const client::PathEnd&, const client::Caller&)>
void Remove(fuse_req_t request, fuse_ino_t directory, const char* text) {
  Answer(request, [&]() -> Status {
    Name name;
    TRY(name.Find(request, directory, text));
    TRY(PinIfCached(request, name));
    TRY(kRemove(name, CallerOf(request)));
    NoteIfRemoved(request, name);
    return {};
  });
}

void Rename(fuse_req_t request, fuse_ino_t from_directory, const char* from_text,
            fuse_ino_t to_directory, const char* to_text, unsigned flags) {
  Answer(request, [&]() -> Status {
    Name from;
    Name to;
    TRY(from.Find(request, from_directory, from_text));
    TRY(to.Find(request, to_directory, to_text));
    TRY(PinIfCached(request, to));
    TRY(client::Rename(from, to, CallerOf(request), flags));
    NoteIfRemoved(request, to);
    return {};
  });
}

}  // namespace

void AddNameHandlers(fuse_lowlevel_ops& handlers) {
  handlers.lookup = Lookup;
  handlers.forget = Forget;
  handlers.create = Create;
  handlers.mknod = [](fuse_req_t request, fuse_ino_t in, const char* name, mode_t mode,
                      dev_t device) { Make(request, in, name, mode, device, ""); };
  handlers.mkdir = [](fuse_req_t request, fuse_ino_t in, const char* name, mode_t mode) {
    Make(request, in, name, S_IFDIR | mode, 0, "");
  };
  handlers.symlink = [](fuse_req_t request, const char* target, fuse_ino_t in, const char* name) {
    Make(request, in, name, S_IFLNK | ACCESSPERMS, 0, target);
  };
  handlers.link = Link;
  handlers.readlink = ReadLink;
  handlers.unlink = Remove<client::Unlink>;
  handlers.rmdir = Remove<client::RemoveDirectory>;
  handlers.rename = Rename;
}

}  // namespace evfs::fuse
