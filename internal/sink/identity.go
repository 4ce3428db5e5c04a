package sink

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/sinkworker/sinkworker/internal/sink/store"
)

const idFile = store.PrivateDir + "/store.json"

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
	if err := s.volume.Prepare(); err != nil {
		return "", fmt.Errorf("%w: %w; set SINK_SCRATCH_DIR to a writable folder", ErrUnusable, err)
	}
	file, err := s.readFile(ctx, idFile)
	if errors.Is(err, store.ErrNotFound) {
		file, err = s.createID(ctx)
	}
	if err != nil {
		return "", err
	}
	var identity storeIdentity
	if err := json.Unmarshal(file, &identity); err != nil || identity.ID == "" {
		return "", fmt.Errorf("%w: %s is unreadable; stop all workers and delete it", ErrUnusable, s.store.URI(idFile))
	}
	return identity.ID, nil
}

// createID returns the ID file of whichever process creates it first.
func (s *RawSink) createID(ctx context.Context) ([]byte, error) {
	file, err := json.Marshal(storeIdentity{Version: 1, ID: s.randomText()})
	if err != nil {
		return nil, err
	}
	if err := s.createOnce(ctx, idFile, store.Bytes(file)); err != nil {
		return nil, err
	}
	return s.readFile(ctx, idFile)
}

// Ping returns nil if the store answers.
func (s *RawSink) Ping(ctx context.Context) error {
	if _, err := s.readFile(ctx, idFile); !errors.Is(err, store.ErrNotFound) {
		return err
	}
	return nil
}

// randomText returns 130 bits of the scheduler's chance.
func (s *RawSink) randomText() string {
	const alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"
	text := make([]byte, 26)
	for i := range text {
		text[i] = alphabet[s.scheduler.Random(int64(len(alphabet)))]
	}
	return string(text)
}
