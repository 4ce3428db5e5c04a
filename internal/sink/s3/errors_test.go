package s3_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/sinkworker/sinkworker/internal/sink/store"
)

func TestAProxysRefusalKeepsItsWords(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		status     int
		body, want string
	}{
		{http.StatusForbidden, "rule <7> forbids\nthis host\n", `"rule <7> forbids this host"`},
		{http.StatusForbidden, `{"error":"no quota"}`, `"{\"error\":\"no quota\"}"`},
		{http.StatusRequestEntityTooLarge, "<html><body><h1>Too large</h1><p>for nginx</p></body></html>", `"Too large for nginx"`},
		{http.StatusProxyAuthRequired, "<!DOCTYPE html><style>" + strings.Repeat("p>a{}", 2000) + "</style><hr>Log in &amp; retry</html>", `"Log in & retry"`},
		{http.StatusBadGateway, "\x1b[2Jno \u202eupstream\xff", `"\x1b[2Jno \u202eupstream` + "\ufffd\""},
		{520, strings.Repeat("é", 100_000), `"` + strings.Repeat("é", 400) + `..."`},
	} {
		s := openMock(t, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(c.status)
			fmt.Fprint(w, c.body)
		})
		want := fmt.Sprintf("answered %d, not in S3's XML: %s", c.status, c.want)
		wantMessage(t, s.Prepare(t.Context()), c.status < http.StatusInternalServerError, want)
		wantMessage(t, s.Delete(t.Context(), name), false, want)
		_, err := s.Open(t.Context(), name)
		wantMessage(t, err, false, want)
	}
}

func TestAPageThatRepeatsTheSessionTokenDoesNotShowIt(t *testing.T) {
	t.Setenv("AWS_ACCESS_KEY_ID", "id")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "key")
	t.Setenv("AWS_SESSION_TOKEN", strings.Repeat("secret-key", 100))
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		http.Error(w, "refused "+req.Header.Get("X-Amz-Security-Token"), http.StatusForbidden)
	}))
	defer proxy.Close()
	s := open(t, accessTo(proxy.URL), "bucket", withoutKeys)
	wantMessage(t, s.Create(t.Context(), name, store.Bytes(nil)), false, `"refused [secret]"`)
}
