package sink

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

var (
	// ErrNoStore means that a root holds neither a store's ID nor partitions.
	ErrNoStore = errors.New("there is no store")
	// ErrDamagedID means that the file with the store's ID makes no sense.
	ErrDamagedID = errors.New("is damaged")
)

// Site is a sink together with the store that it stands on. It is for those who need more than
// partitions: to know which store this is, or to keep files of their own under store.PrivateDir.
type Site struct {
	*RawSink
	Store store.Store
}

// NewSite is New for a Site.
func NewSite(s store.Store, opts Options) *Site { return &Site{New(s, opts), s} }

type storeIdentity struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
}

// Prepare checks that partitions can be written safely, and returns the store's
// ID, which tells whether two processes see the same files.
func (s *RawSink) Prepare(ctx context.Context) (string, error) {
	if err := s.store.Prepare(ctx); err != nil {
		return "", err
	}
	fresh, err := encodeID(s.newID())
	if err != nil {
		return "", err
	}
	file, err := s.readOrCreate(ctx, store.IDFile, fresh)
	if err != nil {
		return "", err
	}
	id, err := s.parseID(file)
	if err != nil {
		return "", err
	}
	if err := s.volume.Prepare(); err != nil {
		return "", fmt.Errorf("%w: %w; set SINK_SCRATCH_DIR to a writable folder", ErrUnusable, err)
	}
	return id, s.prepareSpellings(ctx)
}

// NewID returns an ID that no store has.
func (s *Site) NewID() string { return s.newID() }

func (s *RawSink) newID() string { return strings.ToUpper(sched.RandomText(s.scheduler, 26)) }

func encodeID(id string) ([]byte, error) { return json.Marshal(storeIdentity{Version: 1, ID: id}) }

// MendID gives the store an ID in place of a damaged one. It must come before Prepare.
func (s *Site) MendID(ctx context.Context, id string) error {
	file, err := encodeID(id)
	if err != nil {
		return err
	}
	if _, err := s.StoreID(ctx); !errors.Is(err, ErrDamagedID) {
		return err
	}
	if err := s.store.Delete(ctx, store.IDFile); err != nil {
		return err
	}
	return store.CreateOnce(ctx, s.store, store.IDFile, file)
}

// IsAbsent reports whether err says that no store is where one was looked for.
func IsAbsent(err error) bool { return errors.Is(err, ErrNoStore) || errors.Is(err, store.ErrNoRoot) }

// CheckPresent returns ErrNoStore unless a worker has started on the store, or another tool
// has put partitions in it. A bare mount point or a wrong prefix would pass for an empty store.
func (s *Site) CheckPresent(ctx context.Context) error {
	_, idErr := store.ReadFile(ctx, s.store, store.IDFile)
	if idErr == nil || errors.Is(idErr, store.ErrBusy) {
		return idErr
	}
	sources, err := s.store.Subfolders(ctx, "")
	if err != nil {
		return err
	}
	isCustomer := func(name string) bool { return strings.HasPrefix(name, partition.CustomerID.String()+"=") }
	for _, source := range sources {
		// What cannot be listed, like a volume's lost+found, shows nothing.
		if folders, _ := s.store.Subfolders(ctx, source); slices.ContainsFunc(folders, isCustomer) {
			return nil
		}
	}
	if !errors.Is(idErr, store.ErrNotFound) {
		return idErr
	}
	return fmt.Errorf("%w in %s; check RAW_SINK_ROOT or RAW_SINK_PREFIX, the current folder and the volume, or start a worker there", ErrNoStore, s.URI())
}

// StoreID returns the ID that Prepare gave the store. It writes nothing.
func (s *Site) StoreID(ctx context.Context) (string, error) {
	file, err := store.ReadFile(ctx, s.store, store.IDFile)
	if err != nil {
		return "", err
	}
	return s.parseID(file)
}

// Identify returns the store's ID, and a fingerprint that a copy of the store does not
// share. It writes nothing, and fails if the store was never prepared.
func (s *Site) Identify(ctx context.Context) (id, fingerprint string, err error) {
	if id, err = s.StoreID(ctx); err != nil {
		return "", "", fmt.Errorf("reading the store's ID: %w", err)
	}
	files, ok := s.store.(store.Fingerprinter)
	if !ok {
		return id, s.URI(), nil
	}
	fingerprint, err = files.Fingerprint(ctx, store.IDFile)
	return id, fingerprint, err
}

func (s *RawSink) parseID(file []byte) (string, error) {
	var identity storeIdentity
	if err := json.Unmarshal(file, &identity); err != nil || identity.ID == "" {
		return "", fmt.Errorf("%w: %s %w", ErrUnusable, s.store.URI(store.IDFile), ErrDamagedID)
	}
	return identity.ID, nil
}
