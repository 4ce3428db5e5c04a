package sink

import (
	"strings"
	"testing"

	"github.com/sinkworker/sinkworker/internal/sink/store"
)

func TestStagingOfANewerReleaseIsAnErrorAndNotDamage(t *testing.T) {
	_, err := parseStaging([]store.File{{Name: "x/.DS_Store"}, {Name: "x/00000000000000000007_v2.rows"}})
	if err == nil || !strings.Contains(err.Error(), "newer release") {
		t.Errorf("got %v", err)
	}
}
