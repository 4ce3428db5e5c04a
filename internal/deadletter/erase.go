package deadletter

import (
	"context"
	"errors"
	"path"
	"strings"

	"github.com/sinkworker/sinkworker/internal/events"
)

// Erase is Delete, so that no crash brings the letter back.
func (l *Letters) Erase(ctx context.Context, letter events.LetterSummary) error {
	places, err := l.files.places(ctx, whereIs(letter), letter.Sequence)
	if err == nil {
		err = l.Delete(ctx, letter)
	}
	for _, at := range places {
		err = errors.Join(err, l.files.store.Sync(ctx, path.Dir(at.file())))
	}
	return err
}

// IsFile reports whether a name in the store is one under which letters are kept.
func IsFile(name string) bool {
	return strings.HasPrefix(name, filedDir+"/") || strings.HasPrefix(name, unfiledDir+"/")
}
