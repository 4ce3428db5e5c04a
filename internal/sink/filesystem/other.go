//go:build !linux

package filesystem

import (
	"errors"
	"os"
)

func openUnnamed(string) (*os.File, error) { return nil, errors.ErrUnsupported }

func linkUnnamed(*os.File, string) error { return errors.ErrUnsupported }

func openVolume(string) volume { return nil }

func checkKernelsErrors(string) error { return nil }

func lacksJournal(string) bool { return false }

func syncVolumeOf(*os.File) error { return errors.ErrUnsupported }

func syncsWhole(string) bool { return false }

func volumeSpace(string) (total, free int64) { return 0, 0 }

func allocate(*os.File, int64) error { return errors.ErrUnsupported }
