package sink

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/sinkworker/sinkworker/internal/sched"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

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
	fresh, err := json.Marshal(storeIdentity{Version: 1, ID: strings.ToUpper(sched.RandomText(s.scheduler, 26))})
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

// StoreID returns the ID that Prepare gave the store. It writes nothing.
func (s *RawSink) StoreID(ctx context.Context) (string, error) {
	file, err := s.readFile(ctx, store.IDFile)
	if err != nil {
		return "", err
	}
	return s.parseID(file)
}

// Identify returns the store's ID, and a fingerprint that a copy of the store does not
// share. It writes nothing, and fails if the store was never prepared.
func (s *RawSink) Identify(ctx context.Context) (id, fingerprint string, err error) {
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
		return "", fmt.Errorf("%w: %s is unreadable; stop all workers and delete it", ErrUnusable, s.store.URI(store.IDFile))
	}
	return identity.ID, nil
}

// Ping returns nil if the store answers.
func (s *RawSink) Ping(ctx context.Context) error {
	if _, err := s.readFile(ctx, store.IDFile); !errors.Is(err, store.ErrNotFound) {
		return err
	}
	return nil
}
