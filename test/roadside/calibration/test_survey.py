from pathlib import Path

import numpy as np
import pytest

from ovmono3d_core import Camera
from ovmono3d_core.errors import InputError
from ovmono3d_core.roadside.calibration.files import read_mount_covariance
from ovmono3d_core.roadside.calibration.ground_points import GroundPoints, read_ground_points
from ovmono3d_core.roadside.calibration.survey import fit_survey, site_transform

CORNERS = np.array([[200.0, 1000], [1700, 950], [1500, 400], [350, 450]])
SIX = np.vstack([CORNERS, [[900, 700], [1000, 380]]])
UTM = 448_251.5 + 5_411_932.25j
TABLE = "u,v,x,y\n200,1000,0,0\n1700,950,1.5,-12\n1500,400,40,-14\n350,450,35,6.25\n"


def surveyed(camera, pixels, heading=2.0):
    transform, rays = site_transform(camera.up, camera.ground[3], UTM, heading), camera.rays(pixels)
    places = rays * (camera.ground[3] / (-rays @ camera.up))[:, None] @ transform[:3, :3].T + transform[:3, 3]
    return GroundPoints(pixels, places[:, :2], list(range(2, 2 + len(pixels))), Path("points.csv")), transform


def test_four_points_give_any_camera_back_with_its_focal_length(pole):
    cases = np.random.default_rng(0).uniform((6, 14, -8, 1000, -3), (14, 25, 8, 2200, 3), (8, 5))
    for height, pitch, roll, focal, heading in cases:
        points, transform = surveyed(pole(height, pitch, roll, focal), CORNERS, heading)
        survey = fit_survey(points, pole(focal=2000), focal_known=False)
        assert survey.camera.K[0, 0] == pytest.approx(focal, rel=1e-4)
        assert survey.mount[:3] == pytest.approx((pitch, roll, height), abs=1e-3)
        assert survey.site_from_camera == pytest.approx(transform, abs=1e-3, rel=0)


def test_rough_points_through_a_known_lens_are_within_the_stated_uncertainty(pole):
    camera, rng = pole(8, 20, 1, 1400, [-0.2, 0.05, 0, 0, 0]), np.random.default_rng(0)
    points, _ = surveyed(camera, SIX)
    for _ in range(5):
        initial = points._replace(
            pixels=SIX + rng.normal(0, 2, SIX.shape), places=points.places + rng.normal(0, 0.05, SIX.shape)
        )
        mount = fit_survey(initial, camera, focal_known=True).mount
        assert (abs(np.subtract(mount[:3], (20, 1, 8))) < 3 * mount.deviations).all() and mount.deviations[
            0
        ] < 0.5


def test_mistakes_in_a_survey_are_named(pole):
    points, _ = surveyed(pole(), SIX)
    mistyped = points.places + np.outer(np.arange(6) == 4, (0, 6))
    in_line, _ = surveyed(pole(), np.linspace((300, 1000), (1200, 400), 4))
    for wrong, cause in [
        (points._replace(places=points.places[:, ::-1]), "mirrored"),
        (points._replace(places=mistyped), "line 6 is farthest"),
        (points._replace(pixels=2 * SIX), "line 2: the pixel is outside"),
        (in_line, "too little evidence"),
    ]:
        with pytest.raises(InputError, match=cause):
            fit_survey(wrong, pole(), focal_known=False)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        "High Street\n\n" + TABLE.upper().replace(",", ";").replace(".", ",") + ";;;\n",
        TABLE.replace(",", "\t"),
        "".join(f"#{number or ''},{line}\n" for number, line in enumerate(TABLE.splitlines()))
        + "# surveyed in May, by tape, from, the, pole\n# left out,1,2,3,4\nTotal,9,9,9,9\n",
        "".join(f'"kerb, north", {line},\n' for line in TABLE.splitlines()),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "points.csv").write_bytes(text.encode())
    points = read_ground_points(tmp_path / "points.csv")
    assert points.pixels.tolist() == CORNERS.tolist()
    assert points.places.tolist() == [[0, 0], [1.5, -12], [40, -14], [35, 6.25]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TABLE[8:], "header"),
        (TABLE.replace(",", ";").replace(".", ",").replace("1000", "1.000"), "line 3: .*thousands"),
        (TABLE.replace("35,6.25", "0,0"), "3 different points"),
        (TABLE.replace("1.5", "1,5"), "line 3: it has 5 values"),
        (TABLE.replace("-14", "nan"), "line 4"),
        (
            "u,v,x,y\n1,1,8.5401,47.3701\n2,9,8.5403,47.37\n9,9,8.5402,47.3704\n9,1,8.54,47.3703",
            "not degrees",
        ),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "points.csv").write_text(text)
    with pytest.raises(InputError, match=rf"points\.csv.*{cause}"):
        read_ground_points(tmp_path / "points.csv")


def test_a_windows_code_page_is_named(tmp_path):
    (tmp_path / "points.csv").write_text("Hauptstraße\n" + TABLE, "cp1252")
    with pytest.raises(InputError, match=r"line 1 is not UTF-8.*Windows code page.*CSV UTF-8"):
        read_ground_points(tmp_path / "points.csv")


def test_a_cut_or_corrupted_table_is_read_or_refused(tmp_path):
    rng = np.random.default_rng(0)
    for trial in range(200):
        data = bytearray(TABLE.encode())
        data[rng.integers(len(data))] = rng.choice(list(b'\0\xff\r\n\t",;#e-.'))
        (tmp_path / "points.csv").write_bytes(data[: rng.integers(len(data))] if trial % 2 else data)
        try:
            assert np.isfinite(read_ground_points(tmp_path / "points.csv").places).all()
        except InputError as error:
            assert "points.csv" in str(error)


def test_a_site_file_with_no_covariance_gives_its_standard_deviations(tmp_path):
    (path := tmp_path / "site.yaml").write_text(
        "version: 1\nevidence: 90 cars\ncamera_pitch_deg: 10.0\ncamera_roll_deg: 1.0\ncamera_height: 8.0\n"
        "standard_deviations: {camera_pitch_deg: 0.5, camera_roll_deg: 2.0, camera_height: 0.8}\n"
    )
    camera = Camera([[800, 0, 480], [0, 800, 270], [0, 0, 1]], 960, 540)
    assert read_mount_covariance(path, camera.mounted(8, 10, 1)) == pytest.approx(np.diag([0.25, 4, 0.01]))
    assert read_mount_covariance(path, camera.mounted(9, 10, 1)) is None
