package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
)

// pages are the daemon's. The demo's job needs a sign-in although its repository is public,
// because the hosts that it reaches are on this machine, and so count as private.
type pages struct{ origin, token string }

// openPages makes an operator's token, and says where to use it.
func (d demo) openPages(ctx context.Context, daemon string) (pages, error) {
	cmd := d.command(ctx, "token", "create", "--config", d.dir+"/firebreak.yml", "--name", "demo", "--role", "operator")
	var token, said strings.Builder
	cmd.Stdout, cmd.Stderr = &token, &said
	if err := cmd.Run(); err != nil {
		return pages{}, fmt.Errorf("making a token: %w: %s", err, &said)
	}
	p := pages{"http://" + daemon, strings.TrimSpace(token.String())}
	heading("The pages, on which the job can be followed")
	p.print("/signin")
	return p, nil
}

func (p pages) print(path string) {
	fmt.Printf("Open %s%s\nand sign in as operator with the token %s\n", p.origin, path, p.token)
}

// showJob says where a job's page is. If the demo is to stay, it then waits for a signal.
func (p pages) showJob(ctx context.Context, job string, stay bool) error {
	if err := p.check(ctx, "/api/v1/jobs/"+job+"/lines"); err != nil {
		return err
	}
	heading("The job's page")
	if !stay {
		fmt.Printf("It is %s/jobs/%s, and ends with this demo. To look around, run: make demo STAY=1\n", p.origin, job)
		return nil
	}
	p.print("/jobs/" + job)
	fmt.Println("Ctrl-C stops the daemon and cleans up.")
	<-ctx.Done()
	return nil
}

// check fails unless the token opens a path.
func (p pages) check(ctx context.Context, path string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, p.origin+path, nil)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+p.token)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", path, response.Status, body)
	}
	return err
}
