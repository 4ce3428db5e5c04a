//go:build unix

package filesystem

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sinkworker/sinkworker/internal/sink/store"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

func TestACommandThatRootRunsCreatesNoFolderInAnotherUsersStore(t *testing.T) {
	const workers = 12345
	root := t.TempDir()
	idFile := filepath.Join(root, store.IDFile)
	rig.Check(t, errors.Join(os.Mkdir(filepath.Dir(idFile), 0o777), os.WriteFile(idFile, nil, 0o666)))
	if err := os.Chown(idFile, workers, workers); err != nil {
		t.Skip("only root can give the store another owner")
	}
	s, err := Open(root)
	rig.Check(t, err)
	err = store.CreateOnce(t.Context(), s, store.PrivateDir+"/deleting/v2/note", nil)
	if left, _ := os.ReadDir(filepath.Dir(idFile)); err == nil || !strings.Contains(err.Error(), "run this as their user") || len(left) != 1 {
		t.Errorf("it returns %v, and leaves %v", err, left)
	}
}
