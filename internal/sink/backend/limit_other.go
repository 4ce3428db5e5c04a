//go:build !unix

package backend

import "math"

func descriptorLimit() int { return math.MaxInt32 }
