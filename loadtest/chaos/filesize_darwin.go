package chaos

import "errors"

// allowWrites fails, because macOS cannot change the limits of another process.
func allowWrites(int, bool) error { return errors.ErrUnsupported }
