//go:build integration

package connect

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"shadowlog/integration/apache"
	"shadowlog/integration/harness"
	"shadowlog/integration/probe"
)

const (
	jars       = "connectors"
	topic      = "lines"
	batchLines = 500
)

// offline gives a JVM its own hosts file, since Connect looks up the machine's name, which could ask a name server.
func offline(t *testing.T) []string {
	name, err := os.Hostname()
	if err != nil {
		t.Fatal(err)
	}
	return []string{"-Djdk.net.hosts.file=" + probe.File(t, "127.0.0.1 localhost "+name)}
}

type worker struct {
	*harness.Process
	// address is the REST listener's, and the worker's ID.
	address string
}

func startWorker(t *testing.T, brokers []string, port string) worker {
	program := apache.Program{Main: "org.apache.kafka.connect.cli.ConnectDistributed", Jars: jars, Flags: offline(t)}
	return worker{address: "127.0.0.1:" + port, Process: program.Start(t, probe.File(t,
		"bootstrap.servers="+strings.Join(brokers, ","), "group.id=workers", "listeners=http://127.0.0.1:"+port,
		"config.storage.topic=connect-configs", "offset.storage.topic=connect-offsets", "status.storage.topic=connect-status",
		"key.converter=org.apache.kafka.connect.storage.StringConverter", "value.converter=org.apache.kafka.connect.storage.StringConverter",
		"exactly.once.source.support=enabled", "plugin.discovery=service_load", "offset.flush.interval.ms=500",
		"consumer.isolation.level=read_committed",
		"enable.metrics.push=false", "producer.enable.metrics.push=false", "consumer.enable.metrics.push=false",
		// A killed worker's tasks move after this long.
		"scheduled.rebalance.max.delay.ms=0", "session.timeout.ms=6000", "heartbeat.interval.ms=1000",
		"consumer.session.timeout.ms=6000", "consumer.heartbeat.interval.ms=1000",
	))}
}

// call returns the status, or 0 if the worker does not answer.
func (w worker) call(t *testing.T, method, path string, settings map[string]string) (status int, reply []byte) {
	var body bytes.Buffer
	if settings != nil {
		_ = json.NewEncoder(&body).Encode(settings) // strings always encode
	}
	req, err := http.NewRequestWithContext(t.Context(), method, "http://"+w.address+path, &body)
	if err != nil {
		t.Fatal(err)
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return 0, nil
	}
	defer resp.Body.Close()
	if reply, err = io.ReadAll(resp.Body); err != nil {
		return 0, nil
	}
	return resp.StatusCode, reply
}

// create asks again while the workers rebalance.
func (w worker) create(t *testing.T, name string, settings map[string]string) {
	probe.Await(t, "connector "+name+" is created", func() bool {
		status, reply := w.call(t, http.MethodPut, "/connectors/"+name+"/config", settings)
		if status == http.StatusBadRequest {
			t.Fatalf("create %s: %s", name, reply)
		}
		return status == http.StatusCreated || status == http.StatusOK
	}, w.Process)
}

// awaitTask returns the ID of the worker that runs a connector's one task.
func (w worker) awaitTask(t *testing.T, name string) string {
	var status struct {
		Tasks []struct {
			State, Trace string
			Worker       string `json:"worker_id"`
		}
	}
	probe.Await(t, "the task of "+name+" runs", func() bool {
		_, reply := w.call(t, http.MethodGet, "/connectors/"+name+"/status", nil)
		if json.Unmarshal(reply, &status) != nil || len(status.Tasks) == 0 {
			return false
		}
		if status.Tasks[0].State == "FAILED" {
			t.Fatalf("the task of %s failed: %s", name, status.Tasks[0].Trace)
		}
		return status.Tasks[0].State == "RUNNING"
	}, w.Process)
	return status.Tasks[0].Worker
}

func TestConnectMovesLinesOnceThoughAWorkerIsKilled(t *testing.T) {
	t.Parallel()
	c, ports := harness.StartCluster(t, 3), harness.FreePorts(t, 2)
	workers := []worker{startWorker(t, c.Addresses(), ports[0]), startWorker(t, c.Addresses(), ports[1])}
	for _, w := range workers {
		probe.Await(t, "the worker has joined", func() bool {
			status, _ := w.call(t, http.MethodGet, "/health", nil)
			return status == http.StatusOK
		}, w.Process)
	}
	in, out, look := probe.File(t, "line 0"), filepath.Join(t.TempDir(), "out"), probe.New(t, c.Addresses())
	workers[0].create(t, "source", map[string]string{
		"connector.class": "FileStreamSource", "file": in, "topic": topic, "exactly.once.support": "required",
		"topic.creation.default.partitions": "1", "topic.creation.default.replication.factor": "3",
	})
	workers[1].create(t, "sink", map[string]string{"connector.class": "FileStreamSink", "file": out, "topics": topic})

	want := "line 0\n"
	pass := func(alive worker) {
		t.Helper()
		file, err := os.OpenFile(in, os.O_APPEND|os.O_WRONLY, 0)
		if err != nil {
			t.Fatal(err)
		}
		defer file.Close()
		for range batchLines {
			line := fmt.Sprintln("line", strings.Count(want, "\n"))
			if _, err := file.WriteString(line); err != nil {
				t.Fatal(err)
			}
			want += line
		}
		var got []byte
		probe.Await(t, "the sink has every line", func() bool {
			got, _ = os.ReadFile(out) // the sink makes it
			return len(got) >= len(want)
		}, alive.Process)
		if string(got) != want {
			t.Fatalf("the sink wrote %d bytes that differ from the source's %d:\n%s", len(got), len(want), got)
		}
		// A sink repeats what it has not committed, whatever the broker.
		records := look.ReadCommitted(topic, 1)[0]
		probe.Await(t, "the sink has committed", func() bool {
			return look.Committed("connect-sink", topic)[0] > records[len(records)-1].Offset
		}, alive.Process)
	}
	workers[0].awaitTask(t, "sink")
	workers[0].awaitTask(t, "source")
	pass(workers[0])

	owner := workers[0].awaitTask(t, "source")
	victim := slices.IndexFunc(workers, func(w worker) bool { return w.address == owner })
	workers[victim].Kill()
	survivor := workers[1-victim]
	pass(survivor)
	probe.Await(t, "the survivor reports the source as its own", func() bool { return survivor.awaitTask(t, "source") == survivor.address })

	var offsets struct {
		Offsets []struct{ Offset map[string]int }
	}
	_, reply := survivor.call(t, http.MethodGet, "/connectors/source/offsets", nil)
	if json.Unmarshal(reply, &offsets) != nil || len(offsets.Offsets) != 1 || !maps.Equal(offsets.Offsets[0].Offset, map[string]int{"position": len(want)}) {
		t.Errorf("the source's offsets are %s, want position %d", reply, len(want))
	}
}
