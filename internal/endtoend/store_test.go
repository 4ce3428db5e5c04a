package endtoend

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/sinkworker/sinkworker/internal/testbed/s3test"
)

// store is where workers write, seen without the sink's help.
type store struct {
	env  []string
	open func(name string) (io.ReadCloser, error)
	// list returns the files below a folder.
	list      func(dir string) ([]string, error)
	setOutage func(on bool) error

	root string // on disk

	server *s3test.Server // on S3
	proxy  *s3test.Proxy
	bucket string
}

// onEachStore runs a test on disk and on each S3 server.
func onEachStore(t *testing.T, test func(*testing.T, *store)) {
	t.Run("disk", func(t *testing.T) { test(t, onDisk(t)) })
	onEachS3(t, test)
}

func onEachS3(t *testing.T, test func(*testing.T, *store)) {
	t.Parallel()
	s3test.Each(t, func(t *testing.T, server *s3test.Server) { test(t, onS3(t, server)) })
}

// onDisk also has the test run in parallel with others.
func onDisk(t *testing.T) *store {
	t.Parallel()
	return newDisk(t)
}

func newDisk(t *testing.T) *store {
	root := filepath.Join(t.TempDir(), "raw")
	return &store{
		root: root, env: []string{"RAW_SINK_ROOT=" + root},
		open: func(name string) (io.ReadCloser, error) { return os.Open(filepath.Join(root, name)) },
		list: func(dir string) (names []string, _ error) {
			err := fs.WalkDir(os.DirFS(root), dir, func(name string, entry fs.DirEntry, err error) error {
				if errors.Is(err, fs.ErrNotExist) {
					return nil
				}
				if err == nil && !entry.IsDir() {
					names = append(names, name)
				}
				return err
			})
			return names, err
		},
		setOutage: func(on bool) error {
			if on {
				return os.Rename(root, root+".away")
			}
			return os.Rename(root+".away", root)
		},
	}
}

func onS3(t *testing.T, server *s3test.Server) *store {
	s, client := &store{server: server, proxy: server.Proxy(t), bucket: server.Bucket(t)}, server.Client
	s.env = s.proxy.Env(s.bucket)
	s.open = func(name string) (io.ReadCloser, error) {
		object, err := client.GetObject(t.Context(), &s3.GetObjectInput{Bucket: &s.bucket, Key: new("raw/" + name)})
		if err != nil {
			return nil, err
		}
		return object.Body, nil
	}
	s.list = func(dir string) (names []string, _ error) {
		for pages := s3.NewListObjectsV2Paginator(client, &s3.ListObjectsV2Input{Bucket: &s.bucket, Prefix: new("raw/" + dir + "/")}); pages.HasMorePages(); {
			page, err := pages.NextPage(t.Context())
			if err != nil {
				return nil, err
			}
			for _, object := range page.Contents {
				names = append(names, strings.TrimPrefix(*object.Key, "raw/"))
			}
		}
		return names, nil
	}
	s.setOutage = func(on bool) error {
		s.proxy.SetOutage(on)
		return nil
	}
	return s
}

func (r *rig) file(name string) string {
	r.Helper()
	f, err := r.open(name)
	r.must(err)
	defer f.Close()
	content, err := io.ReadAll(f)
	r.must(err)
	return string(content)
}

func (r *rig) files(dir string) []string {
	r.Helper()
	names, err := r.list(dir)
	r.must(err)
	return names
}
