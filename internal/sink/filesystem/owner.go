package filesystem

import (
	"crypto/rand"
	"fmt"
	"os"

	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// checkOwner keeps a command from creating a folder in which workers could not write, as one that
// is run by root would. It makes a folder to see, since umasks, groups and NFS all have a say.
func (s *Store) checkOwner() error {
	if s.identity.Load() != nil || s.sharesOwner.Load() {
		return nil
	}
	idFile, err := os.Stat(s.path(store.IDFile))
	if err != nil {
		return nil //nolint:nilerr // No worker has started here.
	}
	workers, workersGroup := owner(idFile)
	if workers != 0 && workers != os.Geteuid() {
		probe := s.path(store.PrivateDir + "/" + rand.Text())
		if err := s.withReserve(func() error { return os.Mkdir(probe, 0o777) }); err != nil {
			return err
		}
		defer os.Remove(probe)
		made, err := os.Stat(probe)
		if err != nil {
			return err
		}
		const groupMayWrite = 0o020
		if user, group := owner(made); user != workers && (group != workersGroup || made.Mode()&groupMayWrite == 0) {
			return fmt.Errorf("workers could not write in the folders that this user creates in %s, so nothing was written there; run this as their user, as with sudo -E -u '#%d'", s.root, workers)
		}
	}
	s.sharesOwner.Store(true)
	return nil
}
