package bucket

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"shadowlog/remote/remotetest"
	"shadowlog/remote/s3"
)

func TestContract(t *testing.T) {
	store, err := s3.New(t.Context(), Serve(t, t.TempDir()).Location)
	if err != nil {
		t.Fatal(err)
	}
	remotetest.Contract(t, store)
}

// ask sends one request, with none of an SDK's retries.
func ask(ctx context.Context, s *Server, method string) (status int, _ error) {
	req, err := http.NewRequestWithContext(ctx, method, s.Location.Endpoint+"/"+name+"/key", strings.NewReader("body"))
	if err != nil {
		return 0, err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return 0, err
	}
	return resp.StatusCode, resp.Body.Close()
}

func TestErrorsStoreNothing(t *testing.T) {
	s := Serve(t, t.TempDir())
	end := s.Fail(Errors)
	put, _ := ask(t.Context(), s, http.MethodPut)
	end()
	if get, err := ask(t.Context(), s, http.MethodGet); put < 500 || get != http.StatusNotFound {
		t.Fatalf("PUT gave %d, and GET %d, error %v", put, get, err)
	}
}

func TestBatchDeleteRemovesTheFileUnlessTheBucketFails(t *testing.T) {
	dir := t.TempDir()
	s := Serve(t, dir)
	deleted := func() bool {
		req := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/"+name+"?delete", strings.NewReader("<Delete><Object><Key>key</Key></Object></Delete>"))
		s.ServeHTTP(httptest.NewRecorder(), req)
		_, err := os.Stat(filepath.Join(dir, "key"))
		return errors.Is(err, fs.ErrNotExist)
	}
	if _, err := ask(t.Context(), s, http.MethodPut); err != nil {
		t.Fatal(err)
	}
	end := s.Fail(Errors)
	during := deleted()
	end()
	if after, again := deleted(), deleted(); during || !after || !again || s.Counts() != (Counts{OthersDeleted: 1}) {
		t.Fatalf("deleted during the outage: %t, and after it: %t; counted %+v", during, after, s.Counts())
	}
}

func TestHungUploadLandsAfterItsSenderGaveUp(t *testing.T) {
	s := Serve(t, t.TempDir())
	end := s.Fail(Hangs)
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	_, err := ask(ctx, s, http.MethodPut)
	if end(); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("PUT gave %v", err)
	}
	for deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if status, _ := ask(t.Context(), s, http.MethodGet); status == http.StatusOK {
			return
		}
	}
	t.Fatal("the object never came")
}

func TestUploadWithALostReplyIsStored(t *testing.T) {
	for range 50 { // some replies get through
		s := Serve(t, t.TempDir())
		end := s.Fail(LostReplies)
		_, lost := ask(t.Context(), s, http.MethodPut)
		end()
		if status, err := ask(t.Context(), s, http.MethodGet); status != http.StatusOK {
			t.Fatalf("GET gave %d, error %v", status, err)
		}
		if lost != nil {
			return
		}
	}
	t.Fatal("no reply was lost")
}
