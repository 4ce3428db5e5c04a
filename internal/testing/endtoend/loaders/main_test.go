package loaders

import (
	"testing"

	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
