package s3

import (
	"net/http"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

const (
	BulkSize    = bulkSize
	BulkSlots   = minBulkSlots
	MinPartSize = minPartSize
	MaxTries    = maxTries
	MaxStalls   = maxStalls
)

var PartSize = partSize

// SetMinPartSize lets a test have many parts in few bytes.
func (s *Store) SetMinPartSize(size int64) { s.minPartSize = size }

// AllowParts spares a test the probe, on a store that would pass it.
func (s *Store) AllowParts() { s.partsAreConditional.Store(true) }

// UsesParts tells what Prepare has learned.
func (s *Store) UsesParts() bool { return s.partsAreConditional.Load() }

// SetContactTimeout spares a test the wait for a silent store.
func (s *Store) SetContactTimeout(d time.Duration) { s.contactTimeout = d }

// UsesPathStyle tells where the bucket goes, without a request to a made-up host.
func (s *Store) UsesPathStyle() bool { return s.client.Options().UsePathStyle }

// SetFirstStallTimeout applies to each request's first try. Its repeats keep the usual
// timeout, so a server that is slow by itself does not use up the tries.
func (s *Store) SetFirstStallTimeout(d time.Duration) {
	var tried sync.Map
	first := *s.transport
	first.stallTimeout = d
	s.client = s3.New(s.client.Options(), func(o *s3.Options) {
		o.HTTPClient = smithyhttp.ClientDoFunc(func(req *http.Request) (*http.Response, error) {
			if _, again := tried.LoadOrStore(req.Method+req.URL.String(), true); again {
				return s.transport.Do(req)
			}
			return first.Do(req)
		})
	})
}
