//go:build !linux && !darwin

package filesystem

import (
	"errors"
	"os"
)

func attributes(*os.File) (string, error) { return "", errors.ErrUnsupported }
