package s3_test

import (
	"testing"

	"github.com/sinkworker/sinkworker/internal/sink/sinktest"
	"github.com/sinkworker/sinkworker/internal/sink/store"
	"github.com/sinkworker/sinkworker/internal/testbed/s3test"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	s3test.Each(t, func(t *testing.T, server *s3test.Server) {
		sinktest.Run(t, func(t *testing.T) store.Store { return open(t, server.Access, server.Bucket(t)) })
	})
}
