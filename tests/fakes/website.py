"""The gateway's website, which calls our API directly. Three failures in a row eject us."""

DETAILS = 24


class Website:
    def __init__(self, client):
        self.client, self.calls, self.failures = client, 0, 0

    def view_a_page(self):
        for row in self._get("/v1/submissions").get("submissions", [])[:DETAILS]:
            path = f"/v1/submissions/{row['id']}"
            if "pin_id" not in self._get(path).get("submission", {}):
                self._get(f"{path}/diff")

    def _get(self, path):
        response = self.client.get(path)
        self.calls += 1
        self.failures += not (response.is_success or response.status_code == 404)
        return response.json()
