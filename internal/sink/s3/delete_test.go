package s3_test

import (
	"fmt"
	"testing"

	"github.com/sinkworker/sinkworker/internal/testing/testbed/s3test"
)

func TestManyFilesAreDeletedByOneRequestOrSinglyWhereThatIsRefused(t *testing.T) {
	s3test.Each(t, func(t *testing.T, server *s3test.Server) {
		const files = 12
		for fault, singly := range map[s3test.Fault]int{s3test.Pass: 0, s3test.Deny: files + 1} {
			r, names := newRig(t, server), []string{"missing"}
			for n := range files {
				names = append(names, fmt.Sprint(name, n, " <&>"))
				r.mustCreate(names[n+1], []byte("{}"))
			}
			r.proxy.SetScript(s3test.Always(fault, s3test.DeleteObjects))
			r.proxy.ResetCounts()
			if err := r.Delete(t.Context(), names...); err != nil || r.proxy.Requests(s3test.DeleteObjects) != 1 || r.proxy.Requests(s3test.DeleteObject) != singly {
				t.Errorf("with the fault %q it returns %v after %v", fault, err, r.proxy.Counts())
			}
			r.wantEmpty()
		}
	})
}
