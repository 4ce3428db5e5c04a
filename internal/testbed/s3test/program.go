package s3test

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
)

const startTimeout = 90 * time.Second

// KMSKey names the one key with which MinIO can encrypt.
const KMSKey = "test-key"

// program says how to run a real server.
type program struct {
	binary string
	ports  int
	// configure returns the arguments and environment of a server that keeps
	// everything in dir and speaks S3 on ports[0].
	configure func(a Access, dir string, ports []int) (args, env []string)
}

var minio = program{
	binary: "minio",
	ports:  1,
	configure: func(a Access, dir string, ports []int) (args, env []string) {
		args = []string{"server", "--quiet", "--address", loopback(ports[0]), filepath.Join(dir, "data")}
		env = []string{
			"MINIO_ROOT_USER=" + a.AccessKey,
			"MINIO_ROOT_PASSWORD=" + a.SecretKey,
			"MINIO_KMS_SECRET_KEY=" + KMSKey + ":" + base64.StdEncoding.EncodeToString(make([]byte, 32)),
			"MINIO_UPDATE=off",
			"MINIO_BROWSER=off",
			"MINIO_CALLHOME_ENABLE=off",
		}
		return args, env
	},
}

var seaweedFS = program{
	binary: "weed",
	ports:  8,
	configure: func(a Access, dir string, ports []int) (args, env []string) {
		args = []string{
			"server", "-s3", "-dir=" + dir, "-ip=127.0.0.1", "-ip.bind=127.0.0.1",
			"-master.telemetry=false", "-master.peers=none", "-s3.port.iceberg=0",
			"-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock",
			// Every bucket takes volumes of its own.
			"-volume.max=10000", "-master.volumeSizeLimitMB=1024",
		}
		var sockets []string // which no option moves into dir
		for i, role := range []string{"s3", "master", "volume", "filer"} {
			args = append(args,
				fmt.Sprintf("-%s.port=%d", role, ports[2*i]),
				fmt.Sprintf("-%s.port.grpc=%d", role, ports[2*i+1]))
			sockets = append(sockets, fmt.Sprintf("/tmp/seaweedfs-%s-grpc-%d.sock", role, ports[2*i+1]))
		}
		env = []string{
			"AWS_ACCESS_KEY_ID=" + a.AccessKey,
			"AWS_SECRET_ACCESS_KEY=" + a.SecretKey,
			"WEED_MASTER_VOLUME_GROWTH_COPY_1=1",
			"LEFTOVERS=" + strings.Join(sockets, " "),
		}
		return args, env
	},
}

// supervisor runs a server until it exits or standard input closes, and then
// removes its folder and the files in LEFTOVERS. The system closes that pipe
// when this process ends, so a killed test leaves nothing behind.
const supervisor = `
trap '' HUP INT TERM
dir=$1; shift
exec 3<&0
"$@" &
server=$!
{ read -r _ <&3; kill -KILL "$server"; } &
wait "$server"
kill -KILL $! 2>/dev/null
rm -f $LEFTOVERS
rm -rf "$dir"
`

func (s *Server) startProgram(ctx context.Context, p program) error {
	binary, err := exec.LookPath(p.binary)
	if err != nil {
		return err
	}
	ports, err := freePorts(p.ports)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "s3test-")
	if err != nil {
		return err
	}
	log, err := os.Create(filepath.Join(dir, "log"))
	if err != nil {
		return errors.Join(err, os.RemoveAll(dir))
	}
	defer log.Close()

	args, env := p.configure(s.Access, dir, ports)
	cmd := exec.Command("sh", append([]string{"-c", supervisor, "sh", dir, binary}, args...)...)
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + dir, "TMPDIR=" + dir, "AWS_EC2_METADATA_DISABLED=true"}, env...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, log, log
	lifeline, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return errors.Join(err, os.RemoveAll(dir))
	}

	starting, giveUp := context.WithCancelCause(ctx)
	exited := make(chan error, 1)
	go func() {
		exited <- cmd.Wait()
		giveUp(errors.New("the server exited"))
	}()
	s.attach(loopback(ports[0]), func() error {
		lifeline.Close()
		return <-exited
	})
	if err := s.awaitWrites(starting); err != nil {
		return errors.Join(fmt.Errorf("%w; its log ends:\n%s", err, tail(log)), s.Close())
	}
	return nil
}

// awaitWrites returns once the server has stored an object. Both programs
// answer requests some time before they can do that.
func (s *Server) awaitWrites(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	once := func(o *s3.Options) { o.Retryer = aws.NopRetryer{} }
	bucket := aws.String("ready")
	for {
		_, _ = s.Client.CreateBucket(ctx, &s3.CreateBucketInput{Bucket: bucket}, once)
		_, err := s.Client.PutObject(ctx, &s3.PutObjectInput{Bucket: bucket, Key: bucket, Body: strings.NewReader("ready")}, once)
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w (last answer: %w)", context.Cause(ctx), err)
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// freePorts returns n different ports that were free a moment ago.
func freePorts(n int) ([]int, error) {
	ports := make([]int, n)
	for i := range ports {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		ports[i] = listener.Addr().(*net.TCPAddr).Port
	}
	return ports, nil
}

func loopback(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }

func tail(log *os.File) []byte {
	const length = 4 << 10
	info, err := log.Stat()
	if err != nil {
		return nil
	}
	text, _ := io.ReadAll(io.NewSectionReader(log, max(info.Size()-length, 0), length))
	return text
}
