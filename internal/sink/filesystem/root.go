package filesystem

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"

	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// identity is how a prepared store knows its root from a bare mount point, or from
// another volume in its place.
type identity struct {
	// root is the folder that Prepare found. It stands in until the store has an ID.
	root fs.FileInfo
	// id is the content of store.IDFile when it was first seen, and idFile that file
	// when it was last read.
	id     []byte
	idFile fs.FileInfo
}

// CheckRoot fails if the root is missing or, once the store is prepared, no longer
// holds the store's ID. As a rule it costs one stat.
func (s *Store) CheckRoot() error {
	known := s.identity.Load()
	if known == nil {
		_, err := s.statRoot()
		return err
	}
	idFile, err := os.Stat(s.path(store.IDFile))
	if err == nil && known.idFile != nil && os.SameFile(known.idFile, idFile) && known.idFile.ModTime().Equal(idFile.ModTime()) {
		return nil
	}
	// The ID is new, or gone, or on a volume that was mounted again.
	var id []byte
	if err == nil {
		id, err = os.ReadFile(s.path(store.IDFile))
	}
	root, rootErr := s.statRoot()
	switch {
	case rootErr != nil:
		return rootErr
	case known.idFile == nil && !os.SameFile(known.root, root):
		return fmt.Errorf("%s is no longer the folder that this process started on; mount its volume again", s.root)
	case known.idFile == nil && err != nil:
		return nil
	case err != nil:
		return fmt.Errorf("cannot find the store's ID in %s; if its volume is unmounted, mount it again: %v", s.root, err) //nolint:errorlint // It must not pass for a missing file.
	case known.idFile != nil && !bytes.Equal(id, known.id):
		return fmt.Errorf("%s now holds a store with another ID than this process started on; mount the right volume there", s.root)
	}
	s.identity.Store(&identity{root, id, idFile})
	return nil
}

// checkPrepared is CheckRoot for what has succeeded, or would: a bare mount point may
// hold files and folders too. A store that is only read has nothing to compare with.
func (s *Store) checkPrepared() error {
	if s.identity.Load() == nil {
		return nil
	}
	return s.CheckRoot()
}

func (s *Store) statRoot() (fs.FileInfo, error) {
	info, err := os.Stat(s.root)
	if err != nil {
		return nil, fmt.Errorf("%w; check RAW_SINK_ROOT, the current folder and the volume, or start a worker there: %v", store.ErrNoRoot, err) //nolint:errorlint // It must not pass for a missing file.
	}
	return info, nil
}
