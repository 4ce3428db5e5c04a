//go:build unix

package filesystem

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// disk models what would survive a power cut: a file's content once the file is
// synced, and a name once its folder is.
type disk struct {
	*testing.T
	root    string
	content []fs.FileInfo
	names   map[string]bool
	fail    error
	// creating is the name to watch for.
	creating string
}

func watchDisk(t *testing.T) *disk {
	d := &disk{T: t, root: filepath.Join(t.TempDir(), "data", "raw"), names: map[string]bool{}}
	syncFile = d.sync
	t.Cleanup(func() { syncFile = (*os.File).Sync })
	return d
}

func (d *disk) sync(f *os.File) error {
	info, err := f.Stat()
	if err != nil || d.fail != nil {
		return errors.Join(err, d.fail)
	}
	if !info.IsDir() {
		if visible, err := os.Stat(filepath.Join(d.root, d.creating)); err == nil && os.SameFile(visible, info) && !d.synced(info, 0) {
			d.Errorf("%s could be seen before it was synced", d.creating)
		}
		d.content = append(d.content, info)
		return f.Sync()
	}
	entries, err := os.ReadDir(f.Name())
	for _, entry := range entries {
		d.names[filepath.Join(f.Name(), entry.Name())] = true
	}
	return errors.Join(err, f.Sync())
}

func (d *disk) open() *Store {
	s, err := Open(d.root)
	if err == nil {
		err = s.Prepare(d.Context())
	}
	if err != nil {
		d.Fatal(err)
	}
	return s
}

func (d *disk) survives(name string) bool {
	file := filepath.Join(d.root, name)
	info, err := os.Stat(file)
	if err != nil {
		return false
	}
	for ; file != filepath.Dir(filepath.Dir(d.root)); file = filepath.Dir(file) {
		if !d.names[file] {
			return false
		}
	}
	return d.synced(info, 1)
}

// synced reports whether a file was synced whole while it had at least so many links.
func (d *disk) synced(file fs.FileInfo, links uint64) bool {
	return slices.ContainsFunc(d.content, func(then fs.FileInfo) bool {
		return os.SameFile(then, file) && then.Size() == file.Size() && uint64(then.Sys().(*syscall.Stat_t).Nlink) >= links //nolint:unconvert // Its type varies.
	})
}

func spooled(t *testing.T) store.Body {
	body := store.Bytes([]byte("rows"))
	body.Path = filepath.Join(t.TempDir(), "spool")
	if err := os.WriteFile(body.Path, []byte("rows"), 0o666); err != nil {
		t.Fatal(err)
	}
	return body
}

func TestACreatedFileSurvivesAPowerCut(t *testing.T) {
	d := watchDisk(t)
	s := d.open()
	create := func(name string, body store.Body) {
		d.creating, d.content = name, nil
		if err := s.Create(t.Context(), name, body); err != nil || !d.survives(name) {
			t.Errorf("%s would not survive (error %v)", name, err)
		}
	}
	create("a/b/linked", spooled(t))
	create("a/c/d/unnamed if the volume allows", store.Bytes([]byte("rows")))
	s.unnamed.Store(false)
	create("e/from a temporary name", store.Bytes([]byte("rows")))
}

func TestAFileThatADeadProcessLeftUnsyncedSurvivesOnceFound(t *testing.T) {
	for how, find := range map[string]func(*Store) error{
		"by Sync": func(s *Store) error { return s.Sync(t.Context(), "a/b") },
		"by Create": func(s *Store) error {
			if err := s.Create(t.Context(), "a/b/file", store.Bytes(nil)); !errors.Is(err, store.ErrExists) {
				return errors.Join(err, errors.New("it did not exist"))
			}
			return nil
		},
	} {
		d := watchDisk(t)
		dead, file := d.open(), spooled(t).Path
		err := errors.Join(syncPath(file), dead.link("a/b/file", func(target string) error { return os.Link(file, target) }))
		if err != nil || d.survives("a/b/file") {
			t.Fatalf("the file is durable before its folder was synced (error %v)", err)
		}
		if err := find(d.open()); err != nil || !d.survives("a/b/file") {
			t.Errorf("found %s, the file would not survive (error %v)", how, err)
		}
	}
}

func TestAFileThatFailedToSyncIsNeverLinked(t *testing.T) {
	d := watchDisk(t)
	s, body := d.open(), spooled(t)
	d.fail = syscall.EIO
	if err := s.Create(t.Context(), "a/file", body); !errors.Is(err, syscall.EIO) {
		t.Fatalf("got %v, want EIO", err)
	}
	d.fail = nil // As the kernel does, whatever became of the pages.
	if err := s.Create(t.Context(), "a/file", body); err == nil {
		t.Error("a second try linked the file")
	}
}

func TestAMissingVolumeIsAFailureAndNotAnEmptyStore(t *testing.T) {
	d := watchDisk(t)
	s := d.open()
	if err := os.Rename(d.root, d.root+".away"); err != nil {
		t.Fatal(err)
	}
	for _, state := range []string{"gone", "a bare mount point"} {
		_, openErr := s.Open(t.Context(), "a/file")
		var listErr error
		for _, listErr = range s.List(t.Context(), "a") {
			break
		}
		for _, err := range []error{openErr, listErr, s.Create(t.Context(), "a/file", spooled(t)), s.Create(t.Context(), "b/file", store.Bytes(nil)), s.Delete(t.Context(), "a/file")} {
			if err == nil || errors.Is(err, store.ErrNotFound) || !strings.Contains(err.Error(), "volume") {
				t.Errorf("with the root %s, got %v", state, err)
			}
		}
		if entries, _ := os.ReadDir(d.root); len(entries) > 0 {
			t.Errorf("with the root %s, %v was created", state, entries)
		}
		if err := os.MkdirAll(d.root, 0o777); err != nil {
			t.Fatal(err)
		}
	}
}
