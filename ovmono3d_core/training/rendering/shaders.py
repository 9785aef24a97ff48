"""GLSL. An item reaches it as the nine rows that `Item.rows` lists."""

from ovmono3d_core.training.rendering.library import POSITION_STEPS
from ovmono3d_core.training.rendering.scene import FIRST_PHOTO, OWN, TINTED

_HEADER = f"""#version 330
const float STEPS = {POSITION_STEPS}.0, FIRST_PHOTO = {FIRST_PHOTO}.0, OWN = {OWN}.0, TINTED = {TINTED}.0;
"""

_PLACING = """
uniform vec4 item[9];
uniform mat4 view;
in vec3 position;
vec3 turned(vec3 v) { return vec3(dot(item[0].xyz, v), dot(item[1].xyz, v), dot(item[2].xyz, v)); }
vec3 own() {
    vec3 p = position / STEPS;  // the warp keeps the cuboid tight, and left and right alike
    return (p + item[8].xyz * vec3(1, 2.0 * p.y, 1) * (0.25 - p * p)) * item[3].xyz;
}
vec3 placed() { return turned(own()) + vec3(item[0].w, item[1].w, item[2].w); }
"""

_SPIRAL = """
float grain() { return fract(52.98 * fract(dot(gl_FragCoord.xy, vec2(0.06711, 0.005837)))); }
vec2 first_spoke() { float angle = 6.283 * grain(); return vec2(cos(angle), sin(angle)); }
const mat2 GOLDEN_TURN = mat2(-0.7374, 0.6755, -0.6755, -0.7374);
"""

SILHOUETTE = {
    "vertex_shader": _HEADER + _PLACING + "void main() { gl_Position = view * vec4(placed(), 1); }",
    "fragment_shader": _HEADER + "out vec4 pixel; void main() { pixel = vec4(1); }",
}

_SURFACE_VERTEX = """
in float layer, group, gloss;
in vec2 uv;
in vec3 normal, colour;
out vec3 world, facing;
out vec2 spot;
flat out vec4 paint, finish;

void main() {
    world = placed();
    gl_Position = view * vec4(world, 1);
    facing = turned(normal * item[6].xyz);
    spot = uv;
    paint = vec4(colour, layer);
    finish = vec4(max(gloss, item[6].w * (group == 1.0 ? 1.0 : 0.35)), item[7].w, item[3].w, 0);
    vec4 coat = group == 1.0 ? item[4] : item[5];
    if (group == 0.0 || gloss > 0.5 || coat.w == OWN) return;
    paint.rgb = coat.rgb;
    if (coat.w == TINTED) return;
    vec3 side = abs(normal), p = own();
    vec2 face = side.z >= max(side.x, side.y) ? p.xy : vec2(side.x > side.y ? p.y : p.x, -p.z);
    spot = face * item[7].xy + item[7].z;
    paint.w = coat.w;
    finish.w = 1.0;
}
"""

_SURFACE_FRAGMENT = """
uniform sampler2DArray textures, photos;
uniform sampler2DShadow sun_depths, sky_depths;
uniform mat4 sun_view, sky_view;
uniform vec3 eye, sun, sun_colour, ambient, lamp;
uniform vec4 softness;  // of the sun's and the sky's shadows in metres; shadow map units a metre; haze
uniform float bounce;
uniform vec4 extras;  // the stains' layer, scale and strength; the reflected photo
in vec3 world, facing;
in vec2 spot;
flat in vec4 paint, finish;  // finish: gloss, glow, number, whether the texture is mirrored
layout(location = 0) out vec4 pixel;
layout(location = 1) out vec2 number_and_nearness;

float unshaded(sampler2DShadow depths, mat4 light, vec3 n, float cosine, float blur, vec2 spoke) {
    float lift = (blur + 0.0008 / softness.z) * sqrt(max(1.0 - cosine * cosine, 0.01));  // off its own shadow
    vec3 p = (light * vec4(world + n * lift, 1)).xyz * 0.5 + 0.5;
    if (max(abs(p.x - 0.5), abs(p.y - 0.5)) > 0.5) return 1.0;
    float sum = 0.0;
    for (int i = 0; i < 5; i++) {
        sum += texture(depths, p + vec3(spoke * blur * softness.z * sqrt(0.2 * i + 0.1), -0.0002));
        spoke = GOLDEN_TURN * spoke;
    }
    return sum / 5.0;
}

void main() {
    vec2 at = finish.w > 0.0 ? abs(fract(spot * 0.5) * 2.0 - 1.0) * vec2(1, -1) + vec2(0, 1) : spot;
    vec4 base = vec4(paint.rgb, 1);
    if (paint.w >= FIRST_PHOTO) base *= texture(photos, vec3(at, paint.w - FIRST_PHOTO));
    else if (paint.w >= 0.0) base *= texture(textures, vec3(at, paint.w));
    if (base.a < 0.4) discard;
    vec2 stained = abs(fract((world.xy + world.z * 0.7) * extras.y) * 2.0 - 1.0);
    float stain = texture(textures, vec3(stained, extras.x)).r;
    vec3 albedo = (base.rgb * base.rgb + 0.003) * (1.0 + extras.z * (1.0 - finish.y) * (stain - 0.5));

    float range = distance(eye, world);
    vec3 to_eye = (eye - world) / range, n = normalize(facing + 1e-6);
    n *= sign(dot(n, to_eye) + 0.02);
    vec2 spoke = first_spoke();
    float sunlit = max(dot(n, sun), 0.0) * unshaded(sun_depths, sun_view, n, dot(n, sun), softness.x, spoke);
    float open = unshaded(sky_depths, sky_view, n, n.z, softness.y, spoke);
    open = mix(n.z > 0.9 ? bounce : 0.3, 1.0, open * (0.5 + 0.5 * open));
    vec3 to_lamp = lamp - world;
    float lamplit = (0.3 + max(dot(n, normalize(to_lamp)), 0.0)) / (0.7 + 0.22 * dot(to_lamp, to_lamp));
    vec3 light = ambient * open * (0.72 + 0.28 * n.z + 0.1 * n.x + lamplit) + sun_colour * sunlit;

    vec3 mirrored = reflect(-to_eye, n);
    vec2 seen = vec2(0.5 + 0.3 * mirrored.x + 0.19 * mirrored.y, 0.5 - 0.49 * mirrored.z);
    float around = textureLod(photos, vec3(seen, extras.w), 3.0).g + 1.2 * smoothstep(0.05, 0.3, mirrored.z);
    float fresnel = 0.035 + 0.4 * pow(1.0 - min(abs(dot(n, to_eye)), 1.0), 4.0);
    float glint = pow(max(dot(mirrored, sun), 0.0), 8.0 + 60.0 * finish.x);
    vec3 radiance = albedo * light;
    radiance += finish.x * (ambient * open * around * fresnel + sun_colour * sunlit * glint);
    radiance = mix(radiance, ambient, 1.0 - exp(-range * softness.w));
    radiance = mix(radiance, albedo * 1.6 + 0.1, finish.y);
    pixel = vec4(sqrt(1.0 - exp(-1.3 * radiance)), 1);
    number_and_nearness = vec2(finish.z, gl_FragCoord.w);
}
"""

SURFACE = {
    "vertex_shader": _HEADER + _PLACING + _SURFACE_VERTEX,
    "fragment_shader": _HEADER + _SPIRAL + _SURFACE_FRAGMENT,
}

# Inverse depth is linear across a plane, so where two opposite neighbours average nearer there is a corner.
_DEVELOP_FRAGMENT = """
uniform sampler2DMS colours, numbers;
uniform vec4 lens;  // width, height, the reach of corner shadows in pixels at 1 m, and in metres
uniform vec2 flaws;  // vignetting, noise
layout(location = 0) out vec4 pixel;
layout(location = 1) out float depth;

float nearness(vec2 at) { return texelFetch(numbers, ivec2(clamp(at, vec2(0), lens.xy - 1.0)), 0).y; }

void main() {
    vec2 at = gl_FragCoord.xy, spoke = first_spoke();
    vec3 colour = vec3(0);
    for (int i = 0; i < 4; i++) colour += texelFetch(colours, ivec2(at), i).rgb / 4.0;
    vec2 here = texelFetch(numbers, ivec2(at), 0).xy;
    float shade = 0.0, z = 1.0 / max(here.y, 1e-4);
    vec2 room = min(at, lens.xy - at);
    for (int i = 0; i < 8; i++) {
        float share = (i + 1.0) / 8.0;
        vec2 reach = round(clamp(spoke * share * min(lens.z * here.y, 60.0), 0.5 - room, room - 0.5));
        float bulge = (nearness(at + reach) + nearness(at - reach) - 2.0 * here.y) * z * z / lens.w;
        shade += clamp(bulge / share - 0.05, 0.0, 1.0) * clamp(2.0 - 0.7 * bulge, 0.0, 1.0);
        spoke = GOLDEN_TURN * spoke;
    }
    vec2 off_centre = at / lens.xy - 0.5;
    colour *= (1.0 - 0.04 * shade) * (1.0 - flaws.x * dot(off_centre, off_centre));
    colour += flaws.y * (fract(sin(dot(at, vec2(12.99, 78.23)) + vec3(0, 1, 2) + flaws.x) * 43758.5) - 0.5);
    pixel = vec4(colour, here.x / 255.0);
    depth = z;
}
"""

DEVELOP = {
    "vertex_shader": _HEADER
    + "void main() { gl_Position = vec4(ivec2(gl_VertexID & 1, gl_VertexID / 2) * 4 - 1, 0, 1); }",
    "fragment_shader": _HEADER + _SPIRAL + _DEVELOP_FRAGMENT,
}
