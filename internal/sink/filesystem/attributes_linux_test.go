package filesystem

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// letUserRead gives a folder the default ACL that `setfacl -d -m u:4242:r` would.
func letUserRead(dir string) error {
	const version, anyone = 2, 1<<32 - 1
	acl, err := binary.Append(binary.LittleEndian.AppendUint32(nil, version), binary.LittleEndian, []struct {
		Tag, Permissions uint16
		ID               uint32
	}{{0x01, 7, anyone}, {0x02, 4, 4242}, {0x04, 5, anyone}, {0x10, 5, anyone}, {0x20, 0, anyone}})
	return errors.Join(err, unix.Setxattr(dir, "system.posix_acl_default", acl, 0))
}

// otherGroup returns a group that is not this user's own: one that it belongs to, or else one
// that only root can give a folder to.
func otherGroup() int {
	groups, _ := os.Getgroups()
	for _, id := range groups {
		if id != os.Getegid() {
			return id
		}
	}
	return 4242
}

func TestALinkedSpoolLooksLikeAWrittenFile(t *testing.T) {
	for story, c := range map[string]struct {
		arrange func(folder, scratch string) error
		linked  bool
	}{
		"the folders are alike":        {func(_, _ string) error { return nil }, true},
		"the folder has a default ACL": {func(folder, _ string) error { return letUserRead(folder) }, false},
		"scratch has a default ACL":    {func(_, scratch string) error { return letUserRead(scratch) }, false},
		"both have it":                 {func(folder, scratch string) error { return errors.Join(letUserRead(folder), letUserRead(scratch)) }, true},
		"the folder passes on a group": {func(folder, _ string) error {
			return errors.Join(os.Chown(folder, -1, otherGroup()), os.Chmod(folder, 0o775|os.ModeSetgid))
		}, false},
	} {
		t.Run(story, func(t *testing.T) {
			must := func(err error) {
				t.Helper()
				if err != nil {
					t.Fatal(err)
				}
			}
			s, err := Open(t.TempDir())
			must(err)
			must(s.Prepare(t.Context()))
			must(os.Mkdir(s.path("customer"), 0o777))
			spool := filepath.Join(t.TempDir(), "spool")
			if err := c.arrange(s.path("customer"), filepath.Dir(spool)); err != nil || !s.unnamed.Load() {
				t.Skip("this user or volume cannot arrange that:", err)
			}
			body, longAgo := store.Bytes([]byte("rows")), time.Now().Add(-24*time.Hour)
			must(os.WriteFile(spool, []byte("rows"), 0o666))
			must(os.Chtimes(spool, longAgo, longAgo))

			must(s.Create(t.Context(), "customer/run/small", body))
			body.Path = spool
			must(s.Create(t.Context(), "customer/run/large", body))

			look := func(path string) (os.FileInfo, string) {
				info, err := os.Stat(path)
				must(err)
				acl := make([]byte, 100)
				_, _ = unix.Getxattr(path, "system.posix_acl_access", acl) // Most have none.
				return info, info.Mode().String() + string(acl)
			}
			small, smallAccess := look(s.path("customer/run/small"))
			large, largeAccess := look(s.path("customer/run/large"))
			if smallAccess != largeAccess || group(small) != group(large) {
				t.Errorf("a written file has %q and group %d, and a spooled one %q and %d", smallAccess, group(small), largeAccess, group(large))
			}
			if large.ModTime().Before(small.ModTime()) {
				t.Errorf("the spooled file is dated %v, before it was stored", large.ModTime())
			}
			if source, _ := look(spool); os.SameFile(source, large) != c.linked {
				t.Errorf("want linked to be %t", c.linked)
			}
		})
	}
}

func group(info os.FileInfo) uint32 { return info.Sys().(*syscall.Stat_t).Gid }
